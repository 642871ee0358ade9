/* Asks for the time as glibc 2.13 and older do, through the vsyscall page. */
#include <stdio.h>

int main(void) {
    long (*old_time)(long *) = (long (*)(long *))0xffffffffff600400;
    return puts(old_time(0) > 0 ? "it is late" : "it is 1970") < 0;
}
