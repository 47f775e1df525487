// A Vulkan layer that writes what a program asks of the GPU to $DRY_GPU_FOLDER/log.jsonl, with
// the compiler's statistics for each pipeline. Pipeline N's SPIR-V goes to N.spv and, if
// $DRY_GPU_ASSEMBLY is set, its machine code to N.asm. It serves one device at a time.
//
// It also does small copies between buffers, since wgonnx takes a device that copies nothing for
// lost. Without $DRY_GPU_FOLDER it does only that, and stays out of the way of dispatches.

#define _GNU_SOURCE
#include <inttypes.h>
#include <pthread.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <vulkan/vk_layer.h>
#include <vulkan/vulkan.h>

#define ALWAYS_HOOKED(X)                                                                           \
    X(AllocateMemory) X(MapMemory) X(UnmapMemory) X(FreeMemory) X(CreateBuffer)                    \
    X(BindBufferMemory) X(DestroyBuffer) X(CmdCopyBuffer)
#define HOOKED_TO_LOG(X)                                                                           \
    X(CreateShaderModule) X(CreateComputePipelines) X(CmdBindPipeline) X(CmdDispatch)              \
    X(CmdDispatchIndirect) X(CmdPipelineBarrier) X(QueueSubmit)
#define CALLED(X)                                                                                  \
    X(GetPipelineExecutablePropertiesKHR) X(GetPipelineExecutableStatisticsKHR)                    \
    X(GetPipelineExecutableInternalRepresentationsKHR)

#define DECLARE(name) PFN_vk##name name;
static struct {
    PFN_vkGetInstanceProcAddr GetInstanceProcAddr;
    PFN_vkGetDeviceProcAddr GetDeviceProcAddr;
    ALWAYS_HOOKED(DECLARE)
    HOOKED_TO_LOG(DECLARE)
    CALLED(DECLARE)
} next;

typedef struct Module {
    struct Module *older;
    VkShaderModule handle;
    size_t size;
    char code[];
} Module;

enum { MAX_STATISTICS = 64, MAX_FORMS = 8, MAX_COPY_BYTES = 64 << 10 };

static VkInstance instance;
static FILE *log_file;  // Its lock guards the two variables below as well.
static Module *newest_module;
static int pipeline_count;

#define LOG(event, format, ...)                                                                    \
    (void)(log_file && fprintf(log_file, "{\"event\":\"" event "\"" format "}\n", ##__VA_ARGS__))
#define HANDLE ",\"handle\":\"%p\""
#define BYTES ",\"bytes\":%" PRIu64

static FILE *open_in_folder(const char *name, const char *mode) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("DRY_GPU_FOLDER"), name);
    FILE *file = fopen(path, mode);
    if (!file) {
        perror(path);
        abort();
    }
    return file;
}

static void save(int pipeline, const char *suffix, const void *data, size_t size) {
    char name[32];
    snprintf(name, sizeof name, "%d.%s", pipeline, suffix);
    FILE *file = open_in_folder(name, "wb");
    fwrite(data, 1, size, file);
    fclose(file);
}

// Pipelines

static VkResult CreateShaderModule(VkDevice device, const VkShaderModuleCreateInfo *info,
                                   const VkAllocationCallbacks *allocator, VkShaderModule *out) {
    VkResult result = next.CreateShaderModule(device, info, allocator, out);
    if (result != VK_SUCCESS) return result;
    Module *module = malloc(sizeof *module + info->codeSize);
    flockfile(log_file);
    *module = (Module){newest_module, *out, info->codeSize};
    memcpy(module->code, info->pCode, info->codeSize);
    newest_module = module;
    funlockfile(log_file);
    return result;
}

static double value_of(const VkPipelineExecutableStatisticKHR *statistic) {
    switch (statistic->format) {
    case VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_BOOL32_KHR: return statistic->value.b32;
    case VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_FLOAT64_KHR: return statistic->value.f64;
    default: return statistic->value.i64;
    }
}

static void log_pipeline(VkDevice device, const VkPipelineExecutableInfoKHR *program, int number) {
    VkPipelineInfoKHR pipeline = {VK_STRUCTURE_TYPE_PIPELINE_INFO_KHR, NULL, program->pipeline};
    VkPipelineExecutablePropertiesKHR properties = {
        VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_PROPERTIES_KHR};
    uint32_t count = 1;
    next.GetPipelineExecutablePropertiesKHR(device, &pipeline, &count, &properties);

    VkPipelineExecutableStatisticKHR statistics[MAX_STATISTICS] = {0};
    for (count = 0; count < MAX_STATISTICS; count++)
        statistics[count].sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR;
    next.GetPipelineExecutableStatisticsKHR(device, program, &count, statistics);

    fprintf(log_file, "{\"event\":\"pipeline\",\"number\":%d" HANDLE, number, program->pipeline);
    fprintf(log_file, ",\"thread\":%d", gettid());
    fprintf(log_file, ",\"statistics\":{\"Subgroup size\":%u", properties.subgroupSize);
    for (uint32_t n = 0; n < count; n++)
        fprintf(log_file, ",\"%s\":%.12g", statistics[n].name, value_of(&statistics[n]));
    fprintf(log_file, "}}\n");
}

// A driver lists the forms that a shader went through. The last is the machine code.
static void save_assembly(VkDevice device, const VkPipelineExecutableInfoKHR *program, int number) {
    VkPipelineExecutableInternalRepresentationKHR forms[MAX_FORMS] = {0};
    uint32_t count;
    for (count = 0; count < MAX_FORMS; count++)
        forms[count].sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INTERNAL_REPRESENTATION_KHR;
    next.GetPipelineExecutableInternalRepresentationsKHR(device, program, &count, forms);
    if (count == 0) return;
    char *text = forms[count - 1].pData = calloc(1, forms[count - 1].dataSize + 1);
    next.GetPipelineExecutableInternalRepresentationsKHR(device, program, &count, forms);
    save(number, "asm", text, strlen(text));
    free(text);
}

static VkResult CreateComputePipelines(VkDevice device, VkPipelineCache cache, uint32_t count,
                                       const VkComputePipelineCreateInfo *infos,
                                       const VkAllocationCallbacks *allocator, VkPipeline *out) {
    int wants_assembly = getenv("DRY_GPU_ASSEMBLY") != NULL;
    for (uint32_t n = 0; n < count; n++) {
        VkComputePipelineCreateInfo info = infos[n];
        info.flags |= VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR;
        if (wants_assembly)
            info.flags |= VK_PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR;
        VkResult result = next.CreateComputePipelines(device, cache, 1, &info, allocator, &out[n]);
        if (result != VK_SUCCESS) return result;

        VkPipelineExecutableInfoKHR program = {VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR,
                                               NULL, out[n], 0};
        flockfile(log_file);
        int number = pipeline_count++;
        Module *module = newest_module;  // Newest first, since handles are used again.
        while (module && module->handle != info.stage.module) module = module->older;
        if (module) save(number, "spv", module->code, module->size);
        if (wants_assembly) save_assembly(device, &program, number);
        log_pipeline(device, &program, number);
        funlockfile(log_file);
    }
    return VK_SUCCESS;
}

// Commands

static void CmdBindPipeline(VkCommandBuffer commands, VkPipelineBindPoint point,
                            VkPipeline pipeline) {
    LOG("bind", HANDLE, pipeline);
    next.CmdBindPipeline(commands, point, pipeline);
}

static void CmdDispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
    LOG("dispatch", ",\"workgroups\":%" PRIu64, (uint64_t)x * y * z);
    next.CmdDispatch(commands, x, y, z);
}

static void CmdDispatchIndirect(VkCommandBuffer commands, VkBuffer buffer, VkDeviceSize offset) {
    LOG("dispatch", ",\"workgroups\":0");  // Only a GPU that ran would know.
    next.CmdDispatchIndirect(commands, buffer, offset);
}

static void CmdPipelineBarrier(VkCommandBuffer commands, VkPipelineStageFlags before,
                               VkPipelineStageFlags after, VkDependencyFlags flags,
                               uint32_t memory_count, const VkMemoryBarrier *memory,
                               uint32_t buffer_count, const VkBufferMemoryBarrier *buffers,
                               uint32_t image_count, const VkImageMemoryBarrier *images) {
    LOG("barrier", "");
    next.CmdPipelineBarrier(commands, before, after, flags, memory_count, memory, buffer_count,
                            buffers, image_count, images);
}

static VkResult QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *submits,
                            VkFence fence) {
    LOG("submit", "");
    return next.QueueSubmit(queue, count, submits, fence);
}

// Memory

// A buffer or a block of memory. `contents` is null if we keep none, and then it reads as zeros.
typedef struct {
    const void *handle;
    char *contents;
    int owns_contents;
    VkDeviceSize size;
    VkBufferUsageFlags usage;
} Storage;

static void *storages;
static pthread_mutex_t storages_lock = PTHREAD_MUTEX_INITIALIZER;

static int by_handle(const void *left, const void *right) {
    return memcmp(left, right, sizeof(void *));
}

// Makes an empty record for a handle that is new.
static Storage *storage_of(const void *handle) {
    Storage *fresh = calloc(1, sizeof *fresh);
    fresh->handle = handle;
    pthread_mutex_lock(&storages_lock);
    Storage *storage = *(Storage **)tsearch(fresh, &storages, by_handle);
    pthread_mutex_unlock(&storages_lock);
    if (storage != fresh) free(fresh);
    return storage;
}

static void forget(const void *handle) {
    Storage *storage = storage_of(handle);
    pthread_mutex_lock(&storages_lock);
    tdelete(storage, &storages, by_handle);
    pthread_mutex_unlock(&storages_lock);
    if (storage->owns_contents) free(storage->contents);
    free(storage);
}

static VkResult AllocateMemory(VkDevice device, const VkMemoryAllocateInfo *info,
                               const VkAllocationCallbacks *allocator, VkDeviceMemory *out) {
    VkResult result = next.AllocateMemory(device, info, allocator, out);
    if (result == VK_SUCCESS) LOG("memory", HANDLE BYTES, *out, info->allocationSize);
    return result;
}

// wgpu maps a whole block for good, before it puts any buffer there.
static VkResult MapMemory(VkDevice device, VkDeviceMemory memory, VkDeviceSize offset,
                          VkDeviceSize size, VkMemoryMapFlags flags, void **out) {
    VkResult result = next.MapMemory(device, memory, offset, size, flags, out);
    if (result == VK_SUCCESS && offset == 0) storage_of(memory)->contents = *out;
    return result;
}

static void UnmapMemory(VkDevice device, VkDeviceMemory memory) {
    storage_of(memory)->contents = NULL;  // ONNX Runtime maps some blocks just for a moment.
    next.UnmapMemory(device, memory);
}

static void FreeMemory(VkDevice device, VkDeviceMemory memory,
                       const VkAllocationCallbacks *allocator) {
    LOG("memory", HANDLE BYTES, memory, (uint64_t)0);
    forget(memory);
    next.FreeMemory(device, memory, allocator);
}

static VkResult CreateBuffer(VkDevice device, const VkBufferCreateInfo *info,
                             const VkAllocationCallbacks *allocator, VkBuffer *out) {
    VkResult result = next.CreateBuffer(device, info, allocator, out);
    if (result != VK_SUCCESS) return result;
    LOG("buffer", HANDLE BYTES, *out, info->size);
    *storage_of(*out) = (Storage){*out, .size = info->size, .usage = info->usage};
    return result;
}

static VkResult BindBufferMemory(VkDevice device, VkBuffer buffer, VkDeviceMemory memory,
                                 VkDeviceSize offset) {
    Storage *storage = storage_of(buffer);
    char *mapped = storage_of(memory)->contents;
    // Or what an earlier buffer left there would be read back, and taken for a shader's fault.
    if (mapped && storage->usage != VK_BUFFER_USAGE_TRANSFER_SRC_BIT)
        memset(mapped + offset, 0, storage->size);
    if (!(storage->usage & VK_BUFFER_USAGE_STORAGE_BUFFER_BIT)) {  // No shader can change it.
        storage->owns_contents = !mapped;
        storage->contents = mapped ? mapped + offset : calloc(1, storage->size);
    }
    return next.BindBufferMemory(device, buffer, memory, offset);
}

static void DestroyBuffer(VkDevice device, VkBuffer buffer,
                          const VkAllocationCallbacks *allocator) {
    LOG("buffer", HANDLE BYTES, buffer, (uint64_t)0);
    forget(buffer);
    next.DestroyBuffer(device, buffer, allocator);
}

// We copy at once, as wgpu records commands in the order in which they will run.
static void CmdCopyBuffer(VkCommandBuffer commands, VkBuffer source, VkBuffer target,
                          uint32_t count, const VkBufferCopy *regions) {
    char *from = storage_of(source)->contents, *to = storage_of(target)->contents;
    for (const VkBufferCopy *region = regions; to && region < regions + count; region++) {
        if (region->size > MAX_COPY_BYTES) continue;
        if (from) memmove(to + region->dstOffset, from + region->srcOffset, region->size);
        else memset(to + region->dstOffset, 0, region->size);
    }
    next.CmdCopyBuffer(commands, source, target, count, regions);
}

// Joining the loader's chain of layers

static VkResult CreateInstance(const VkInstanceCreateInfo *info,
                               const VkAllocationCallbacks *allocator, VkInstance *out) {
    VkLayerInstanceCreateInfo *link = (void *)info->pNext;
    while (link->sType != VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO ||
           link->function != VK_LAYER_LINK_INFO)
        link = (void *)link->pNext;
    next.GetInstanceProcAddr = link->u.pLayerInfo->pfnNextGetInstanceProcAddr;
    link->u.pLayerInfo = link->u.pLayerInfo->pNext;

    if (!log_file && getenv("DRY_GPU_FOLDER")) {
        log_file = open_in_folder("log.jsonl", "a");
        setvbuf(log_file, NULL, _IOLBF, 1 << 16);  // child.py puts its marks between our lines.
    }
    PFN_vkCreateInstance create = (void *)next.GetInstanceProcAddr(NULL, "vkCreateInstance");
    VkResult result = create(info, allocator, out);
    if (result == VK_SUCCESS) instance = *out;
    return result;
}

static VkResult CreateDevice(VkPhysicalDevice physical, const VkDeviceCreateInfo *given,
                             const VkAllocationCallbacks *allocator, VkDevice *out) {
    VkLayerDeviceCreateInfo *link = (void *)given->pNext;
    while (link->sType != VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO ||
           link->function != VK_LAYER_LINK_INFO)
        link = (void *)link->pNext;
    next.GetDeviceProcAddr = link->u.pLayerInfo->pfnNextGetDeviceProcAddr;
    link->u.pLayerInfo = link->u.pLayerInfo->pNext;

    // Statistics need an extension that the program did not ask for.
    const char *extensions[given->enabledExtensionCount + 1];
    for (uint32_t n = 0; n < given->enabledExtensionCount; n++)
        extensions[n] = given->ppEnabledExtensionNames[n];
    VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR feature = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR,
        (void *)given->pNext, VK_TRUE};
    VkDeviceCreateInfo info = *given;
    extensions[info.enabledExtensionCount++] = VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME;
    info.ppEnabledExtensionNames = extensions;
    info.pNext = &feature;

    PFN_vkCreateDevice create = (void *)next.GetInstanceProcAddr(instance, "vkCreateDevice");
    VkResult result = create(physical, &info, allocator, out);
    if (result != VK_SUCCESS) return result;
#define LOAD(name) next.name = (PFN_vk##name)next.GetDeviceProcAddr(*out, "vk" #name);
    ALWAYS_HOOKED(LOAD)
    HOOKED_TO_LOG(LOAD)
    CALLED(LOAD)
    return result;
}

#define OFFER(function)                                                                            \
    if (!strcmp(name, "vk" #function)) return (PFN_vkVoidFunction)function;

PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char *name) {
    OFFER(GetDeviceProcAddr)
    ALWAYS_HOOKED(OFFER)
    if (log_file) {
        HOOKED_TO_LOG(OFFER)
    }
    return next.GetDeviceProcAddr(device, name);
}

PFN_vkVoidFunction GetInstanceProcAddr(VkInstance asker, const char *name) {
    OFFER(GetInstanceProcAddr)
    OFFER(GetDeviceProcAddr)
    OFFER(CreateInstance)
    OFFER(CreateDevice)
    return next.GetInstanceProcAddr ? next.GetInstanceProcAddr(asker, name) : NULL;
}
