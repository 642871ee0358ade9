/* stencil N STEPS: Jacobi sweeps over an N by N grid that is cut into bands of rows. */
#include "example.h"

/* Each grid has a row above and below the band. Returns the sum of the squared changes. */
static inline double sweep(const double *old, double *new, int rows, int n) {
    double change = 0;
    for (size_t row = 1; row <= (size_t)rows; row++)
        for (size_t at = row * n + 1; at < (row + 1) * n - 1; at++) {
            new[at] = (old[at - n] + old[at + n] + old[at - 1] + old[at + 1]) / 4;
            change += (new[at] - old[at]) * (new[at] - old[at]);
        }
    return change;
}

int main(int argc, char **argv) {
    int n, steps;
    begin(&argc, &argv, &n, &steps);
    size_t rows = share(n, size, rank);
    double *old = numbers((rows + 2) * n), *new = numbers((rows + 2) * n), change = 0, total = 0;
    int above = rank > 0 ? rank - 1 : MPI_PROC_NULL;
    int below = rank < size - 1 ? rank + 1 : MPI_PROC_NULL;
    start_clock();
    for (int step = 0; step < steps; step++) {
        MPI_Request halo[4];
        MPI_Status statuses[4];
        MPI_Irecv(old, n, MPI_DOUBLE, above, 0, MPI_COMM_WORLD, &halo[0]);
        MPI_Isend(old + n, n, MPI_DOUBLE, above, 0, MPI_COMM_WORLD, &halo[1]);
        MPI_Irecv(old + (rows + 1) * n, n, MPI_DOUBLE, below, 0, MPI_COMM_WORLD, &halo[2]);
        MPI_Isend(old + rows * n, n, MPI_DOUBLE, below, 0, MPI_COMM_WORLD, &halo[3]);
        MPI_Waitall(4, halo, statuses);
        COMPUTE(rows * n, change = sweep(old, new, rows, n));
        double *spare = old;
        old = new;
        new = spare;
        if (step % 10 == 9)
            MPI_Allreduce(&change, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    return finish(total);
}
