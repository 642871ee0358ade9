/* MPICH 4.0 over UCX's TCP can hang in MPI_Finalize if one rank enters it while another still
   receives. So the ranks first meet without MPI, in their shared home. */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

int MPI_Finalize(void) {
    char mark[512];
    int rank, size;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int other = 0; other < size; other++) {
        snprintf(mark, sizeof mark, "%s/done-%s-%d", getenv("HOME"), getenv("TOPCLUSTER_JOB_ID"),
                 (rank + other) % size);
        if (other == 0)
            mkdir(mark, 0700);
        while (access(mark, F_OK) != 0)
            usleep(50000);
    }
    return PMPI_Finalize();
}
