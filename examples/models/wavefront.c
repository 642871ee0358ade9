/* wavefront N STEPS: as in NAS LU, two sweeps cross a cube of side N plane by plane, from opposite
 * corners of a grid of processes. A cell needs its neighbours upwind. */
#include "example.h"

enum { VALUES = 5 };

/* Each edge comes in as the upwind neighbours' values, and leaves as this tile's last ones. */
static inline void relax(double *plane, double *across, double *down, int nx, int ny, int way) {
    for (int j = 0; j < ny; j++)
        for (int i = 0; i < nx; i++) {
            size_t x = way > 0 ? i : nx - 1 - i, y = way > 0 ? j : ny - 1 - j;
            double *cell = plane + (y * nx + x) * VALUES, carried = down[y * VALUES + VALUES - 1];
            for (int v = 0; v < VALUES; v++) {
                double *north = &across[x * VALUES + v], *west = &down[y * VALUES + v];
                carried = (cell[v] + *north + *west + carried) / (3 + carried);
                cell[v] = *north = *west = carried;
            }
        }
}

static int neighbour(int place, int places, int other) {
    return place >= 0 && place < places ? other : MPI_PROC_NULL;
}

int main(int argc, char **argv) {
    int n, steps, height = 1;
    begin(&argc, &argv, &n, &steps);
    for (int rows = 1; rows * rows <= size; rows++)
        if (size % rows == 0)
            height = rows;
    int width = size / height, row = rank / width, column = rank % width;
    int ny = share(n, height, row), nx = share(n, width, column);
    size_t tile = (size_t)nx * ny * VALUES;
    double *cube = numbers(tile * n), total = 0;
    double *across = numbers(nx * VALUES), *down = numbers(ny * VALUES);
    MPI_Comm world = MPI_COMM_WORLD;
    start_clock();
    for (int step = 0; step < steps; step++) {
        for (int way = 1; way >= -1; way -= 2) {
            int north = neighbour(row - way, height, rank - way * width);
            int south = neighbour(row + way, height, rank + way * width);
            int west = neighbour(column - way, width, rank - way);
            int east = neighbour(column + way, width, rank + way);
            for (int k = 0; k < n; k++) {
                MPI_Recv(across, nx * VALUES, MPI_DOUBLE, north, 0, world, MPI_STATUS_IGNORE);
                MPI_Recv(down, ny * VALUES, MPI_DOUBLE, west, 0, world, MPI_STATUS_IGNORE);
                COMPUTE(nx * ny,
                        relax(cube + tile * (way > 0 ? k : n - 1 - k), across, down, nx, ny, way));
                MPI_Send(across, nx * VALUES, MPI_DOUBLE, south, 0, world);
                MPI_Send(down, ny * VALUES, MPI_DOUBLE, east, 0, world);
            }
        }
        MPI_Allreduce(cube, &total, 1, MPI_DOUBLE, MPI_SUM, world);
    }
    return finish(total);
}
