/* Mixes all ranks' buffers again and again, and appends a sum of each round to a file. It ends after
 * so many rounds, or once the file `end` exists. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { WORDS = 1 << 16 };

int main(int count, char **words) {
    static unsigned own[WORDS], all[WORDS];
    int rank, is_over = 0;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    FILE *log = fopen(words[2], "a");
    for (int round = 0; round < atoi(words[1]) && !is_over; round++) {
        unsigned sum = 0;
        for (int at = 0; at < WORDS; at++) own[at] = (all[at] ^ all[at] >> 15) * 1664525u + at * (rank + 1u) + round;
        MPI_Allreduce(own, all, WORDS, MPI_UNSIGNED, MPI_SUM, MPI_COMM_WORLD);
        for (int at = 0; at < WORDS; at++) sum = sum * 31u + all[at];
        if (rank == 0) {
            fprintf(log, "%d %08x\n", round, sum);
            fflush(log);
            printf("%d %08x\n", round, sum);
            is_over = access("end", F_OK) == 0;
        }
        MPI_Bcast(&is_over, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
