/* master-worker N TASKS: rank 0 hands a task of N samples to whichever worker reports next. Alone,
 * it does the tasks itself. */
#include "example.h"

enum { REPORT, WORK, STOP, TABLE = 2048 };

/* The mean of a tabulated function along an orbit of the logistic map. */
static inline double sample(const double *table, double x, long count) {
    double sum = 0;
    for (long i = 0; i < count; i++) {
        x = 3.9 * x * (1 - x);
        sum += table[(int)(x * TABLE)];
    }
    return sum / count;
}

int main(int argc, char **argv) {
    int n, tasks;
    begin(&argc, &argv, &n, &tasks);
    double *table = numbers(TABLE), seed = 0.3, mean = 0, total = 0;
    MPI_Status status;
    start_clock();
    MPI_Bcast(&seed, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    if (size == 1) {
        COMPUTE((long)n * tasks, total = tasks * sample(table, seed, (long)n * tasks));
    } else if (rank == 0) {
        for (int task = 0; task < tasks + size - 1; task++) {
            MPI_Recv(&mean, 1, MPI_DOUBLE, MPI_ANY_SOURCE, REPORT, MPI_COMM_WORLD, &status);
            total += mean;
            int order = task < tasks ? WORK : STOP, count = order == WORK ? TABLE : 0;
            MPI_Send(table, count, MPI_DOUBLE, status.MPI_SOURCE, order, MPI_COMM_WORLD);
        }
    } else {
        do {
            MPI_Send(&mean, 1, MPI_DOUBLE, 0, REPORT, MPI_COMM_WORLD);
            MPI_Recv(table, TABLE, MPI_DOUBLE, 0, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
            if (status.MPI_TAG == WORK)
                COMPUTE(n, mean = sample(table, seed, n));
        } while (status.MPI_TAG == WORK);
    }
    return finish(total / tasks);
}
