// A Vulkan driver that passes each call on to a real one, until a test sets one of its switches.
// It looks inside none of Vulkan's structures, and so needs none of its headers.

#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, TIMEOUT = 2, OUT_OF_DEVICE_MEMORY = -2, DEVICE_LOST = -4 };
typedef void *Handle;

// In the order of `Switches` in faulty_driver.py.
volatile struct {
    int victim;            // The number of a pass that is killed,
    int survivors;         // after so many of its dispatches.
    int stuck;             // The newest device seems to finish no more work.
    int lost;              // It reports that it is lost.
    int refusals;          // So many requests for a device fail.
    int out_of_memory;     // Every allocation fails.
    int passes;            // How many have been recorded.
    int most_unsubmitted;  // The most command buffers that were begun ahead of one submit.
    int polls;             // How often the device was asked how far it is.
} driver;

static int unsubmitted, dispatches_in_pass;
static Handle current_pass;

// A fault stays with its device when a newer one is opened.
static struct { Handle newest, stuck, lost; } devices;
#define IS(fault, device) (device == devices.fault || (driver.fault && device == devices.newest))

#define REPLACE(name, Result, ...)            \
    static Result (*real_##name)(__VA_ARGS__); \
    static Result our_##name(__VA_ARGS__)

REPLACE(vkCreateDevice, int, Handle gpu, void *options, void *allocator, Handle *device) {
    if (driver.refusals && driver.refusals--) return DEVICE_LOST;
    if (driver.stuck) devices.stuck = devices.newest;
    if (driver.lost) devices.lost = devices.newest;
    driver.stuck = driver.lost = 0;
    int result = real_vkCreateDevice(gpu, options, allocator, device);
    devices.newest = *device;
    return result;
}

REPLACE(vkAllocateMemory, int, Handle device, void *options, void *allocator, Handle *memory) {
    if (driver.out_of_memory) return OUT_OF_DEVICE_MEMORY;
    return real_vkAllocateMemory(device, options, allocator, memory);
}

// wgpu gives each pass a command buffer of its own, here as on Metal.
REPLACE(vkBeginCommandBuffer, int, Handle commands, void *options) {
    if (++unsubmitted > driver.most_unsubmitted) driver.most_unsubmitted = unsubmitted;
    if (commands == current_pass) current_pass = NULL;
    return real_vkBeginCommandBuffer(commands, options);
}

REPLACE(vkCmdDispatch, void, Handle commands, uint32_t x, uint32_t y, uint32_t z) {
    if (commands != current_pass) {
        current_pass = commands;
        dispatches_in_pass = 0;
        driver.passes++;
    }
    int is_killed = driver.passes == driver.victim && dispatches_in_pass++ >= driver.survivors;
    if (!is_killed) real_vkCmdDispatch(commands, x, y, z);
}

REPLACE(vkQueueSubmit, int, Handle queue, uint32_t count, void *submits, Handle fence) {
    unsubmitted = 0;
    return driver.lost ? DEVICE_LOST : real_vkQueueSubmit(queue, count, submits, fence);
}

// The next two are how wgpu learns that work is done: by asking, or by waiting.
REPLACE(vkGetSemaphoreCounterValue, int, Handle device, Handle semaphore, uint64_t *done) {
    int result = real_vkGetSemaphoreCounterValue(device, semaphore, done);
    driver.polls++;
    if (IS(stuck, device)) *done = 0;
    return IS(lost, device) ? DEVICE_LOST : result;
}

REPLACE(vkWaitSemaphores, int, Handle device, void *semaphores, uint64_t nanoseconds) {
    for (uint64_t waited = 0; IS(stuck, device) && !IS(lost, device); waited += 1000000) {
        if (waited >= nanoseconds) return TIMEOUT;
        usleep(1000);
    }
    return IS(lost, device) ? DEVICE_LOST : real_vkWaitSemaphores(device, semaphores, nanoseconds);
}

static void *replaced(const char *name, void *real);

REPLACE(vkGetDeviceProcAddr, void *, Handle device, const char *name) {
    return replaced(name, real_vkGetDeviceProcAddr(device, name));
}

static void *replaced(const char *name, void *real) {
#define TRY(function) \
    if (real && !strcmp(name, #function)) return real_##function = real, our_##function;
    TRY(vkCreateDevice) TRY(vkAllocateMemory) TRY(vkBeginCommandBuffer) TRY(vkCmdDispatch)
    TRY(vkQueueSubmit) TRY(vkGetSemaphoreCounterValue) TRY(vkWaitSemaphores)
    TRY(vkGetDeviceProcAddr)
    return real;
}

// What the Vulkan loader calls. With no real driver to turn to, this one crashes at once.

static void *of_real_driver(const char *name) {
    const char *library = getenv("REAL_DRIVER");
    if (!library) abort();
    return dlsym(dlopen(library, RTLD_NOW), name);
}

int vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version) {
    int (*negotiate)(uint32_t *) = of_real_driver(__func__);
    if (*version > 5) *version = 5;
    return negotiate(version);
}

void *vk_icdGetInstanceProcAddr(Handle instance, const char *name) {
    void *(*look_up)(Handle, const char *) = of_real_driver(__func__);
    return replaced(name, look_up(instance, name));
}

void *vk_icdGetPhysicalDeviceProcAddr(Handle instance, const char *name) {
    void *(*look_up)(Handle, const char *) = of_real_driver(__func__);
    return look_up(instance, name);
}
