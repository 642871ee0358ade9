/* Passes a list round all ranks. Each adds the name of its node, and rank 0 prints it. */

#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

int main(int argc, char **argv) {
    char list[1024] = "";
    struct utsname node;
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    uname(&node);
    if (rank > 0)
        MPI_Recv(list, sizeof list, MPI_CHAR, rank - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    strcat(strcat(list, " "), node.nodename);
    MPI_Send(list, sizeof list, MPI_CHAR, (rank + 1) % size, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        MPI_Recv(list, sizeof list, MPI_CHAR, size - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        printf("ring:%s\n", list);
    }
    return MPI_Finalize();
}
