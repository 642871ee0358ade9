/* Counts the primes up to a limit. */

#include <stdio.h>
#include <stdlib.h>

#define MAX_LIMIT 1000000000L

#ifdef USE_SIEVE
#define METHOD "sieve"

static long count_primes(long limit) {
    char *composite = calloc(limit + 1, 1);
    if (!composite) {
        perror("primes");
        exit(1);
    }
    long count = 0;
    for (long n = 2; n <= limit; n++) {
        if (composite[n])
            continue;
        count++;
        for (long multiple = 2 * n; multiple <= limit; multiple += n)
            composite[multiple] = 1;
    }
    free(composite);
    return count;
}
#else
#define METHOD "trial division"

static long count_primes(long limit) {
    long count = 0;
    for (long n = 2; n <= limit; n++) {
        long divisor = 2;
        while (divisor * divisor <= n && n % divisor != 0)
            divisor++;
        count += divisor * divisor > n;
    }
    return count;
}
#endif

int main(int argc, char **argv) {
    char *end = "";
    long limit = argc > 1 ? strtol(argv[1], &end, 10) : 1000;
    if (argc > 2 || *end || limit < 0 || limit > MAX_LIMIT) {
        fprintf(stderr, "usage: primes [LIMIT], with a limit of at most %ld\n", MAX_LIMIT);
        return 2;
    }
    printf("%ld primes up to %ld (%s, %s)\n", count_primes(limit), limit, PACKAGE_STRING, METHOD);
    return 0;
}
