"""A signal's action as the system has it. Python's `signal` sees only its own handlers."""

cdef extern from *:
    """
    #include <signal.h>
    #ifdef _WIN32
    typedef struct { PyOS_sighandler_t sa_handler; } action_t;
    #define read_action(number, action) ((action)->sa_handler = PyOS_getsig(number))
    #define write_action(number, action) PyOS_setsig(number, (action)->sa_handler)
    #else
    typedef struct sigaction action_t;
    #define read_action(number, action) sigaction(number, NULL, action)
    #define write_action(number, action) sigaction(number, action, NULL)
    #endif
    """
    ctypedef struct action_t:
        void* sa_handler
    void read_action(int number, action_t* action)
    void write_action(int number, const action_t* action)


cdef class Action:
    """The present one. `handler` is its function's address, which is 0 for the default."""

    cdef int number
    cdef action_t action
    cdef readonly size_t handler

    def __init__(self, int number):
        read_action(number, &self.action)
        self.number, self.handler = number, <size_t>self.action.sa_handler

    def restore(self):
        write_action(self.number, &self.action)
