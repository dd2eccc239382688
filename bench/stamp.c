/* The command that the benchmarks run: stamp.py as a program, with no interpreter to start. */

#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

int main(int argc, char **argv) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    struct { int64_t number; double at_s; } stamp = {atoll(argv[1]), now.tv_sec + now.tv_nsec / 1e9};
    int file = open(getenv("STAMPS"), O_WRONLY | O_APPEND | O_CREAT, 0600);
    return write(file, &stamp, sizeof stamp) != sizeof stamp;
}
