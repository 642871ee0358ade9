/* Each rank contributes its number, counted from 1, and all print the sum. */

#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    char node[MPI_MAX_PROCESSOR_NAME];
    int rank, length, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Get_processor_name(node, &length);
    int number = rank + 1;
    MPI_Allreduce(&number, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("%s has %d\n", node, sum);
    return MPI_Finalize();
}
