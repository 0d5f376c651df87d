/* pipe_relay PIPE PORT: joins each client of a named pipe to a loopback port, since only a Windows
 * program can serve such a pipe. */
#include <winsock2.h>
#include <stdio.h>

static u_short port;

/* One thread polls both ends, because a blocking read would hold up writes to the same pipe. */
static DWORD WINAPI relay(HANDLE pipe) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    SOCKET engine = socket(AF_INET, SOCK_STREAM, 0);
    BOOL open = connect(engine, (struct sockaddr *)&address, sizeof address) == 0;
    char bytes[4096];
    DWORD count;
    while (open && PeekNamedPipe(pipe, NULL, 0, NULL, &count, NULL)) {
        if (count > 0) {
            open = ReadFile(pipe, bytes, sizeof bytes, &count, NULL) && send(engine, bytes, count, 0) > 0;
            continue;
        }
        fd_set readable = {1, {engine}};
        if (select(0, &readable, NULL, NULL, &(struct timeval){0, 5000}) > 0) {
            int received = recv(engine, bytes, sizeof bytes, 0);
            open = received > 0 && WriteFile(pipe, bytes, received, &count, NULL);
        }
    }
    closesocket(engine);
    return !CloseHandle(pipe);
}

int main(int count, char **words) {
    if (count != 3 || WSAStartup(MAKEWORD(2, 2), &(WSADATA){0}) != 0) return 2;
    port = atoi(words[2]);
    /* There is always a next instance, so that a client never finds the name missing. */
    for (HANDLE connected = NULL;;) {
        HANDLE pipe = CreateNamedPipeA(words[1], PIPE_ACCESS_DUPLEX, 0, PIPE_UNLIMITED_INSTANCES, 4096, 4096, 0, NULL);
        if (pipe == INVALID_HANDLE_VALUE) return 1;
        if (connected) {
            CloseHandle(CreateThread(NULL, 0, relay, connected, 0, NULL));
        } else {
            puts("ready");
            fflush(stdout);
        }
        ConnectNamedPipe(pipe, NULL);
        connected = pipe;
    }
}
