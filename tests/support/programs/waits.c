// Blocks in calls that a signal can cut short, while children exit. Prints how each call ended.
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define LARGE (1 << 20)

static pid_t pest;
static struct timespec began;

static void handle(int number) {}

// Sends the signal for as long as the call lasts, so a timeout that starts afresh each time never ends.
static void begin(int number) {
    if (!(pest = fork())) {
        while (!kill(getppid(), number)) usleep(20000);
        _exit(0);
    }
    clock_gettime(CLOCK_MONOTONIC, &began);
}

static void report(const char *call, long result, double at_least) {
    const char *error = result < 0 ? strerror(errno) : "fine";
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    double seconds = now.tv_sec - began.tv_sec + (now.tv_nsec - began.tv_nsec) / 1e9;
    printf("%s: %ld, %s%s\n", call, result, error, seconds < at_least ? ", early" : "");
    kill(pest, SIGKILL);
    while (waitpid(pest, NULL, 0) < 0) {}
}

static void write_to_slow_reader(void) {
    static unsigned char sent[LARGE], received[LARGE];
    int ends[2], status;
    for (int at = 0; at < LARGE; at++) sent[at] = at % 251;
    pipe(ends);
    pid_t reader = fork();
    if (!reader) {
        close(ends[1]);
        for (long at = 0, size; (size = read(ends[0], received + at, LARGE - at)) > 0; at += size) usleep(15000);
        _exit(memcmp(sent, received, LARGE) != 0);
    }
    begin(SIGWINCH);
    report("write", write(ends[1], sent, LARGE), 0);
    close(ends[1]);
    waitpid(reader, &status, 0);
    printf("the reader got %s\n", status ? "other bytes" : "the same bytes");
}

int main(void) {
    struct epoll_event event;
    int poller = epoll_create1(0), sockets[2];
    sigset_t wanted;

    begin(SIGCHLD);
    report("epoll_wait", epoll_wait(poller, &event, 1, 300), 0.3);
    signal(SIGHUP, SIG_IGN);
    sigemptyset(&wanted);
    begin(SIGHUP);
    report("sigtimedwait", sigtimedwait(&wanted, NULL, &(struct timespec){0, 300000000}), 0.3);
    begin(SIGCONT);
    report("epoll_wait, continued", epoll_wait(poller, &event, 1, 300), 0.3);
    write_to_slow_reader();

    socketpair(AF_UNIX, SOCK_STREAM, 0, sockets);
    setsockopt(sockets[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){100, 0}, sizeof(struct timeval));
    if (!fork()) _exit(usleep(300000) + write(sockets[1], "x", 1));
    begin(SIGURG);
    report("recv", recv(sockets[0], &event, 1, 0), 0);

    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handle}, NULL);
    begin(SIGUSR1);
    report("epoll_wait, handled", epoll_wait(poller, &event, 1, -1), 0);
}
