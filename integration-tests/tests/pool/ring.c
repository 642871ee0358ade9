/* Passes a list round all ranks. Each adds the name of its node, and rank 0 prints it. */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

/* UCX over TCP can hang at the end if one rank closes while another still communicates. So the
   ranks first meet without MPI, in the shared working directory. */
static void meet(int rank, int size) {
    char name[64];
    for (int other = 0; other < size; other++) {
        snprintf(name, sizeof name, "done-%s-%d", getenv("TOPCLUSTER_JOB_ID"), (rank + other) % size);
        if (other == 0)
            mkdir(name, 0700);
        while (access(name, F_OK) != 0)
            usleep(50000);
    }
}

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
    fflush(stdout);
    meet(rank, size);
    return MPI_Finalize();
}
