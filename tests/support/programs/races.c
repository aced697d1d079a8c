// races CASE ROUNDS: lets a handled signal race with an exec or an exit, and prints how often that failed.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void handle(int number) {}

static void *outlive(void *unused) {
    sleep(20);
    abort();
}

static void race_exec(void) {
    if (!fork()) _exit(0);
    execl("/bin/true", "true", NULL);
    _exit(9);
}

static void race_exit(void) {
    pthread_t thread;
    pid_t helper = fork();
    if (!helper) pause();
    pthread_create(&thread, NULL, outlive, NULL);
    kill(helper, SIGKILL);
    _exit(0);
}

int main(int count, char **arguments) {
    int failures = 0, rounds = atoi(arguments[2]), status;
    for (int round = 0; round < rounds; round++) {
        if (!fork()) {
            sigaction(SIGCHLD, &(struct sigaction){.sa_handler = handle}, NULL);  // no SA_RESTART
            strcmp(arguments[1], "exec") ? race_exit() : race_exec();
        }
        wait(&status);
        failures += status != 0;
    }
    printf("%d of %d failed\n", failures, rounds);
}
