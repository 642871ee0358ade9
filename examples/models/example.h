/* What the example programs share. Each takes its model's two parameters as arguments, and prints
 * the seconds that its slowest rank took. Build one with: mpicc -O2 -o stencil stencil.c */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

/* Under SimGrid, -DCOST=SECONDS replaces the arithmetic by its stated cost for each unit, so that
 * the result does not depend on the machine that simulates. */
#ifdef COST
#define COMPUTE(units, call) smpi_execute_flops(1e9 * COST * (double)(units))
#else
#define COMPUTE(units, call) call
#endif

static int rank, size;
static double started;

static inline void begin(int *argc, char ***argv, int *first, int *second) {
    MPI_Init(argc, argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (*argc != 3 || (*first = atoi((*argv)[1])) < 1 || (*second = atoi((*argv)[2])) < 1) {
        fprintf(stderr, "usage: %s SIZE REPETITIONS\n", (*argv)[0]);
        MPI_Abort(MPI_COMM_WORLD, 2);
        exit(2);
    }
}

/* Filled, so that the pages exist before the clock starts. */
static inline double *numbers(size_t count) {
    double *all = malloc(count * sizeof *all);
    if (!all) {
        perror("malloc");
        MPI_Abort(MPI_COMM_WORLD, 1);
        exit(1);
    }
#ifndef COST
    for (size_t i = 0; i < count; i++)
        all[i] = 1.0 + (double)(i % 7) / 8;
#endif
    return all;
}

static inline int share(int items, int parts, int part) {
    return items / parts + (part < items % parts);
}

static inline void start_clock(void) {
#ifndef COST
    MPI_Barrier(MPI_COMM_WORLD);
#endif
    started = MPI_Wtime();
}

static inline int finish(double result) {
    double own = MPI_Wtime() - started, longest;
    MPI_Reduce(&own, &longest, 1, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("processes %d\nresult %g\nseconds %.9f\n", size, result, longest);
    return MPI_Finalize();
}
