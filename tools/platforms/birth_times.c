/* Wine reports a folder's modification time as its creation time, so a workspace id would change
 * whenever a file was added. Preloaded into Wine, this gives it the real birth time to report. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int fstatat(int directory, const char *path, struct stat *status, int flags)
{
    struct statx more;
    if (syscall(SYS_newfstatat, directory, path, status, flags) != 0)
        return -1;
    if (S_ISDIR(status->st_mode) && statx(directory, path, flags, STATX_BTIME, &more) == 0
        && (more.stx_mask & STATX_BTIME)
        && more.stx_btime.tv_sec <= status->st_mtim.tv_sec) { /* else a test has backdated it */
        status->st_mtim.tv_sec = more.stx_btime.tv_sec;
        status->st_mtim.tv_nsec = more.stx_btime.tv_nsec;
    }
    return 0;
}

int stat(const char *path, struct stat *status)
{
    return fstatat(AT_FDCWD, path, status, 0);
}

int lstat(const char *path, struct stat *status)
{
    return fstatat(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}

int fstat(int descriptor, struct stat *status)
{
    return fstatat(descriptor, "", status, AT_EMPTY_PATH);
}
