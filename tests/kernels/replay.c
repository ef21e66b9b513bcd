// Makes the calls that a file lists, so that an emulator can run the kernels without Python.
// Usage: replay LIBRARY FILE. support/replayed.py writes the file, and reads the results from it.
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

struct Call {
  const char* function;
  long arguments[7];
  const char* kernel;  // if the function returns the cause of a failure
};

int main(int count, char** words) {
  void* library = count == 3 ? dlopen(words[1], RTLD_NOW) : NULL;
  if (!library) return fprintf(stderr, "%s\n", dlerror()), 1;
  const int file = open(words[2], O_RDWR);
  struct Call* call = (struct Call*)ADDRESS;  // which the file's pointers assume
  if (mmap(call, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) != call) {
    return perror("mmap"), 1;
  }
  for (; call->function; call++) {
    const char* (*function)(long, long, long, long, long, long, long) =
        dlsym(library, call->function);
    const long* a = call->arguments;
    const char* failure = function(a[0], a[1], a[2], a[3], a[4], a[5], a[6]);
    if (call->kernel && failure) return fprintf(stderr, "%s: %s\n", call->kernel, failure), 1;
  }
}
