/* stubborn COMMAND_LINE: starts that, and never ends, not even on Ctrl-C. */
#include <windows.h>

static BOOL WINAPI ignore(DWORD event) { return TRUE; }

int main(int count, char **words) {
    STARTUPINFOA startup = {.cb = sizeof startup};
    PROCESS_INFORMATION child;
    if (count != 2 || !SetConsoleCtrlHandler(ignore, TRUE)) return 2;
    if (!CreateProcessA(NULL, words[1], NULL, NULL, FALSE, 0, NULL, NULL, &startup, &child)) return 1;
    Sleep(INFINITE);
}
