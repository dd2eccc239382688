/* Preloaded, it fails the writes to one folder from a given one on, in all threads and processes.
 *
 * DISK_FOLDER   the folder
 * DISK_TALLY    a file that gains a byte with each write
 * DISK_FIRST    the number of the first write that fails
 * DISK_LAST     and of the last
 * DISK_ERRNO    how they fail
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static int path_fails(const char *path) {
    const char *folder = getenv("DISK_FOLDER");
    if (!folder || strncmp(path, folder, strlen(folder))) return 0;
    int tally = open(getenv("DISK_TALLY"), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    syscall(SYS_write, tally, ".", 1);
    long number = lseek(tally, 0, SEEK_CUR);
    close(tally);
    if (number < atol(getenv("DISK_FIRST")) || number > atol(getenv("DISK_LAST"))) return 0;
    errno = atoi(getenv("DISK_ERRNO"));
    return 1;
}

static int fd_fails(int fd) {
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 && path_fails(path);
}

#define REAL(name) ((typeof(&name))dlsym(RTLD_NEXT, #name))

ssize_t write(int fd, const void *data, size_t size) {
    return fd_fails(fd) ? -1 : REAL(write)(fd, data, size);
}
ssize_t pwrite64(int fd, const void *data, size_t size, off64_t at) {
    return fd_fails(fd) ? -1 : REAL(pwrite64)(fd, data, size, at);
}
int ftruncate64(int fd, off64_t size) { return fd_fails(fd) ? -1 : REAL(ftruncate64)(fd, size); }
int fsync(int fd) { return fd_fails(fd) ? -1 : REAL(fsync)(fd); }
int fdatasync(int fd) { return fd_fails(fd) ? -1 : REAL(fdatasync)(fd); }
int mkdir(const char *path, mode_t mode) { return path_fails(path) ? -1 : REAL(mkdir)(path, mode); }
int rename(const char *old, const char *new) { return path_fails(new) ? -1 : REAL(rename)(old, new); }
