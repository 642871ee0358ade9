/* all-to-all N STEPS: as in a parallel FFT, the rows of an N by N matrix are transformed, and then
 * the matrix is transposed. N is rounded up to a multiple of the number of processes. */
#include "example.h"

/* A recursive filter stands for the transform. */
static inline double transform(const double *from, double *to, size_t count) {
    double carried = 1;
    for (size_t at = 0; at < count; at++) {
        for (int pass = 0; pass < 3; pass++)
            carried = (from[at] + carried) / (1 + carried);
        to[at] = carried;
    }
    return carried;
}

int main(int argc, char **argv) {
    int n, steps;
    begin(&argc, &argv, &n, &steps);
    int band = (n + size - 1) / size, block = band * band;
    size_t count = (size_t)block * size;
    double *rows = numbers(count), *outgoing = numbers(count), last = 0, total = 0;
    start_clock();
    for (int step = 0; step < steps; step++) {
        COMPUTE(count, last = transform(rows, outgoing, count));
        MPI_Alltoall(outgoing, block, MPI_DOUBLE, rows, block, MPI_DOUBLE, MPI_COMM_WORLD);
    }
    MPI_Reduce(&last, &total, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    return finish(total);
}
