// Runs the workgroups of a dispatch on this thread. Where lanes meet at barriers, each is a
// fibre, and they take turns. Workgroups and lanes go last to first, since no order is promised.

#include <math.h>
#include <xmmintrin.h>

enum { MAX_LANES = 1024, STACK_BYTES = 1 << 17, FLUSH_DENORMALS = 0x8040, SAVED_REGISTERS = 6 };

// As in metal_stdlib.
typedef struct {
    void **buffers;
    unsigned *sizes;
    unsigned columns, rows, lanes, x, y, z, lane;
} Place;

Place cpu_place;

// Out of the shader compiler's sight, as a GPU's instructions are.
float gpu_exp2(float x) { return exp2f(x); }
float gpu_log2(float x) { return log2f(x); }
float gpu_min(float a, float b) { return fminf(a, b); }
float gpu_max(float a, float b) { return fmaxf(a, b); }

// Saves this stack's top in `*from`, and goes on where `to` left off. swapcontext does the same,
// with a system call each time.
void switch_stack(void **from, void *to);
__asm__(
    ".text\n"
    "switch_stack:\n"
    "    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "    mov %rsp, (%rdi)\n"
    "    mov %rsi, %rsp\n"
    "    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
    "    ret\n");

static _Alignas(64) char stacks[MAX_LANES][STACK_BYTES];
static void *tops[MAX_LANES];  // Null once the lane has ended.
static void *scheduler;
static void (*shader)(void);

void await_other_lanes(void) { switch_stack(&tops[cpu_place.lane], scheduler); }

static void live(void) {
    void *unused;
    shader();
    tops[cpu_place.lane] = 0;
    switch_stack(&unused, scheduler);
}

static void run_as_fibres(void) {
    for (unsigned lane = 0; lane < cpu_place.lanes; lane++) {
        // Staggered, or all the stacks' tops would compete for the same lines of the cache.
        void **top = (void **)(stacks[lane] + STACK_BYTES - 64 * (lane % 32 + 1)) - 2;
        *top = live;
        tops[lane] = top - SAVED_REGISTERS;
    }
    for (int any_alive = 1; any_alive;) {
        any_alive = 0;
        for (cpu_place.lane = cpu_place.lanes; cpu_place.lane--;) {
            if (tops[cpu_place.lane]) {
                switch_stack(&scheduler, tops[cpu_place.lane]);
                any_alive = 1;
            }
        }
    }
}

// One call at a time.
void dispatch(void (*entry)(void), void **buffers, unsigned *sizes, unsigned columns,
              unsigned rows, unsigned lanes, int lanes_meet) {
    unsigned float_mode = _mm_getcsr();
    _mm_setcsr(float_mode | FLUSH_DENORMALS);
    shader = entry;
    cpu_place = (Place){buffers, sizes, columns, rows, lanes};
    for (cpu_place.y = rows; cpu_place.y--;) {
        for (cpu_place.x = columns; cpu_place.x--;) {
            if (lanes_meet) {
                run_as_fibres();
            } else {
                for (cpu_place.lane = lanes; cpu_place.lane--;) entry();
            }
        }
    }
    _mm_setcsr(float_mode);
}
