// Stands in for the HIP runtime, which needs a GPU. For each kernel that the host registers, it
// prints how many of the code objects in the registered bundle hold that kernel.
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <string.h>

struct wrapper { uint32_t magic, version; const char* bundle; };

const char* __hipRegisterFatBinary(const struct wrapper* wrapper) { return wrapper->bundle; }

void __hipRegisterFunction(const char* bundle, void* stub, const char* name) {
  uint64_t count, entry[3];  // offset, size, and the length of the id that follows
  int holding = 0;
  memcpy(&count, bundle + 24, sizeof count);
  for (const char* at = bundle + 32; count--; at += sizeof entry + entry[2]) {
    memcpy(entry, at, sizeof entry);
    holding += memmem(bundle + entry[0], entry[1], name, strlen(name) + 1) != NULL;
  }
  printf("%d\n", holding);
}

void __hipUnregisterFatBinary(void) {}
void __hipPushCallConfiguration(void) {}
void __hipPopCallConfiguration(void) {}
void hipLaunchKernel(void) {}

int main(void) {}
