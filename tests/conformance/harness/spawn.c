/* Clones and executes. No fork handler runs, so a test's children do not disturb the library. */
#include "harness/spawn.h"

#include "harness/expect.h"
#include "harness/filter.h"
#include "harness/kit.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* What the child needs between clone and exec, where it may only make system calls. */
struct launch {
    char program[PATH_MAX];
    char uid_map[32], gid_map[32];
    const char **env;
    int log, report;
    unsigned long namespaces;
};

static void change_env(const char **env, const char *const changes[SPAWN_ENV_MAX])
{
    for (size_t i = 0; i < SPAWN_ENV_MAX && changes[i]; i++) {
        size_t length = strcspn(changes[i], "=");
        size_t kept = 0;
        for (size_t j = 0; env[j]; j++)
            if (strncmp(env[j], changes[i], length) != 0 || env[j][length] != '=')
                env[kept++] = env[j];
        if (changes[i][length])
            env[kept++] = changes[i];
        env[kept] = NULL;
    }
}

static const char **make_env(const struct spawn *request)
{
    size_t count = 0;
    while (environ[count])
        count++;
    const char **env = calloc(count + 2 * SPAWN_ENV_MAX + 1, sizeof(*env));
    expect(env);
    memcpy(env, environ, count * sizeof(*env));
    change_env(env, request->more_env);
    change_env(env, request->surroundings.env);
    return env;
}

static bool write_file(const char *path, const char *text)
{
    long fd = syscall(SYS_openat, AT_FDCWD, path, O_WRONLY | O_CLOEXEC);
    return fd >= 0 && syscall(SYS_write, fd, text, strlen(text)) > 0;
}

static bool enter_container(const struct launch *launch)
{
    if ((launch->namespaces & CLONE_NEWUSER) &&
        !(write_file("/proc/self/setgroups", "deny") &&
          write_file("/proc/self/uid_map", launch->uid_map) &&
          write_file("/proc/self/gid_map", launch->gid_map)))
        return false;
    return syscall(SYS_mount, "none", "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
           syscall(SYS_mount, "proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) == 0;
}

/* The raw calls keep clear of the sanitizers, whose locks another thread may have held. */
static void become_child(const struct spawn *request, const struct launch *launch)
{
    const char *argv[] = {
#ifdef SPAWN_EMULATOR /* The kernel cannot execute a cross-built program by itself. */
        SPAWN_EMULATOR,
#endif
        launch->program, request->role, kit->name, request->argument, NULL};
    if (!launch->namespaces || enter_container(launch)) {
        syscall(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
        if (request->leads_group)
            syscall(SYS_setpgid, 0, 0);
        syscall(SYS_dup3, launch->log, STDOUT_FILENO, 0);
        syscall(SYS_dup3, launch->log, STDERR_FILENO, 0);
        if (request->channel) {
            syscall(SYS_dup3, request->channel, SPAWN_CHANNEL, 0);
            syscall(SYS_fcntl, SPAWN_CHANNEL, F_SETFD, 0);
        }
        syscall(SYS_execve, argv[0], argv, launch->env);
    }
    syscall(SYS_write, launch->report, "!", 1);
    syscall(SYS_exit_group, 1);
}

static pid_t try_launch(const struct spawn *request, struct launch *launch)
{
    int report[2];
    expect_zero(pipe2(report, O_CLOEXEC));
    launch->report = report[1];
    pid_t pid = (pid_t)syscall(SYS_clone, launch->namespaces | SIGCHLD, 0, 0, 0, 0);
    if (pid == 0)
        become_child(request, launch);
    close(report[1]);
    char failed;
    if (pid > 0 && TEMP_FAILURE_RETRY(read(report[0], &failed, 1)) == 1) {
        waitpid(pid, NULL, 0);
        pid = -1;
    }
    close(report[0]);
    return pid;
}

pid_t spawn(const struct spawn *request)
{
    struct launch launch = {.env = make_env(request)};
    expect(readlink("/proc/self/exe", launch.program, sizeof(launch.program) - 1) > 0);
    snprintf(launch.uid_map, sizeof(launch.uid_map), "%u %u 1", geteuid(), geteuid());
    snprintf(launch.gid_map, sizeof(launch.gid_map), "%u %u 1", getegid(), getegid());
    launch.log = open(request->log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    expect(launch.log >= 0);
    if (request->surroundings.container)
        launch.namespaces = CLONE_NEWPID | CLONE_NEWNS | (geteuid() == 0 ? 0 : CLONE_NEWUSER);
    pid_t pid = try_launch(request, &launch);
    expect(pid > 0 || request->surroundings.container);
    close(launch.log);
    free(launch.env);
    return pid;
}

static void forbid_ptrace(void)
{
    static const unsigned calls[] = {
#ifndef __SANITIZE_ADDRESS__ /* The leak check at exit traces its own process. */
        SYS_ptrace,
#endif
        SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_open,
        SYS_pidfd_getfd,      SYS_pidfd_send_signal,
    };
    filter_calls(calls, COUNT_OF(calls), SECCOMP_RET_ERRNO | EPERM, SECCOMP_RET_ALLOW);
}

void spawn_settle(const struct surroundings *surroundings)
{
    if (surroundings->max_fds) {
        struct rlimit limit = {surroundings->max_fds, surroundings->max_fds};
        expect_zero(setrlimit(RLIMIT_NOFILE, &limit));
    }
    if (surroundings->no_ptrace)
        forbid_ptrace();
}
