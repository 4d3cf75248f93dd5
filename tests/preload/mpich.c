/* What the preload library knows MPICH by. Its version is that in MPICH_DOUBLE_VERSION. */
#include <stdio.h>
#include <stdlib.h>

void MPIR_Dup_fn(void);
int PMPI_Get_library_version(char *text, int *length);

void MPIR_Dup_fn(void)
{
}

int PMPI_Get_library_version(char *text, int *length)
{
    *length = snprintf(text, 100, "%s\nMPICH Device:\tch4\n", getenv("MPICH_DOUBLE_VERSION"));
    return 0;
}
