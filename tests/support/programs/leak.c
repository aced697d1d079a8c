// Leaks if it is given an argument. Its threads are still there when the leak check stops them all.
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static void *rest(void *unused) { return (void *)(long)pause(); }

int main(int count, char **arguments) {
    pthread_t thread;
    for (int number = 0; number < 3; number++) pthread_create(&thread, NULL, rest, NULL);
    for (int number = 0; number < 10 * (count - 1); number++) *(volatile char *)malloc(77) = 1;
}
