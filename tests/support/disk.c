/* Preloaded into a test process. It logs every call that changes a file under one folder, whichever library makes it,
 * and makes the chosen one fail. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static char folder[4096], journal[1 << 22];
static size_t used;
static int calls, failing, error;

/* Call number `call` fails with `code`. A full disk then stays full. An empty `path` ends the watch. */
void disk_watch(const char *path, int call, int code) {
    pthread_mutex_lock(&mutex);
    snprintf(folder, sizeof folder, "%s", path);
    calls = used = journal[0] = 0, failing = call, error = code;
    pthread_mutex_unlock(&mutex);
}

const char *disk_log(void) { return journal; }

static void note(const char *call, const char *path, const char *target) {
    if (used < sizeof journal - 3 * sizeof folder)
        used += sprintf(journal + used, "%s\t%s\t%s\n", call, path, target);
}

void disk_mark(const char *what) {
    pthread_mutex_lock(&mutex);
    note(what, "", "");
    pthread_mutex_unlock(&mutex);
}

static int fails(const char *call, const char *path, const char *target) {
    int failed = 0;
    pthread_mutex_lock(&mutex);
    if (*folder && !strncmp(path, folder, strlen(folder))) {
        calls++;
        failed = failing && (error == ENOSPC ? calls >= failing && strcmp(call, "unlink") : calls == failing);
        note(failed ? "failed" : call, path, target);
    }
    pthread_mutex_unlock(&mutex);
    if (failed) errno = error;
    return failed;
}

static int fails_on(const char *call, int descriptor) {
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return *folder && readlink(link, path, sizeof path - 1) > 0 && fails(call, path, "");
}

#define UNLESS(failed, name, ...) return (failed) ? -1 : ((__typeof__(&name))dlsym(RTLD_NEXT, #name))(__VA_ARGS__)

ssize_t write(int d, const void *b, size_t n) { UNLESS(fails_on("write", d), write, d, b, n); }
ssize_t pwrite(int d, const void *b, size_t n, off_t at) { UNLESS(fails_on("write", d), pwrite, d, b, n, at); }
ssize_t pwrite64(int d, const void *b, size_t n, off64_t at) { UNLESS(fails_on("write", d), pwrite64, d, b, n, at); }
int ftruncate(int d, off_t n) { UNLESS(fails_on("write", d), ftruncate, d, n); }
int ftruncate64(int d, off64_t n) { UNLESS(fails_on("write", d), ftruncate64, d, n); }
int fsync(int d) { UNLESS(fails_on("sync", d), fsync, d); }
int fdatasync(int d) { UNLESS(fails_on("sync", d), fdatasync, d); }
int mkdir(const char *p, mode_t m) { UNLESS(access(p, F_OK) && fails("mkdir", p, ""), mkdir, p, m); }
int unlink(const char *p) { UNLESS(!access(p, F_OK) && fails("unlink", p, ""), unlink, p); }
int rename(const char *p, const char *q) { UNLESS(fails("place", p, q), rename, p, q); }
int link(const char *p, const char *q) { UNLESS(fails("place", p, q), link, p, q); }
int linkat(int d, const char *p, int e, const char *q, int f) { UNLESS(fails("place", p, q), linkat, d, p, e, q, f); }

#define OPEN(name)                                                                                \
    int name(const char *p, int flags, ...) {                                                     \
        va_list rest;                                                                             \
        va_start(rest, flags);                                                                    \
        int mode = va_arg(rest, int);                                                             \
        va_end(rest);                                                                             \
        UNLESS(flags & O_CREAT && access(p, F_OK) && fails("create", p, ""), name, p, flags, mode); \
    }
OPEN(open)
OPEN(open64)
