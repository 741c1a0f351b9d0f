// A pod's first process: it holds the namespaces, and reaps orphans.
#include <signal.h>
#include <unistd.h>

int main(void) {
	signal(SIGCHLD, SIG_IGN);
	signal(SIGTERM, _exit);
	for (;;) pause();
}
