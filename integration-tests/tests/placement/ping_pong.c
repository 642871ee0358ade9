/* Two ranks pass a message back and forth. Prints the best round trip and the total, in ms. */

#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

enum { ROUND_TRIPS = 50 };

/* MPI_Recv spins, so ranks that share a core would time the kernel's time slices. */
static void receive(int *message, int from) {
    MPI_Request request;
    int done = 0;
    MPI_Irecv(message, 1, MPI_INT, from, 0, MPI_COMM_WORLD, &request);
    while (MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && !done)
        usleep(20);
}

int main(int argc, char **argv) {
    int rank;
    double best = 1e9, total = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int trip = 0, message = 0; trip < ROUND_TRIPS; trip++) {
        double start = MPI_Wtime();
        for (int sender = 0; sender < 2; sender++) {
            if (rank == sender)
                MPI_Send(&message, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD);
            else
                receive(&message, 1 - rank);
        }
        double took = 1000 * (MPI_Wtime() - start);
        best = took < best ? took : best;
        total += took;
    }
    if (rank == 0)
        printf("%f %f\n", best, total);
    return MPI_Finalize();
}
