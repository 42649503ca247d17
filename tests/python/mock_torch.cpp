// The C++ side of a mock of PyTorch: its exceptions, a caller that catches them, and the start of a capture.
#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>

namespace c10 {
struct SourceLocation { const char *function, *file; uint32_t line; };
struct Error : std::exception {
  std::string message;
  Error(SourceLocation, std::string);
  const char *what() const noexcept override { return message.c_str(); }
};
Error::Error(SourceLocation place, std::string text) : message(text + " in " + place.function) {}
struct OutOfMemoryError : Error { using Error::Error; };
void have_virtual_table() { throw OutOfMemoryError({}, ""); }
} // namespace c10

// Returns null, or the exception's type and text.
extern "C" const char *call_allocate(void *(*allocate)(size_t, int, void *), size_t size, int device, void *stream, void **address) {
  static thread_local std::string caught;
  try {
    return *address = allocate(size, device, stream), nullptr;
  } catch (const c10::OutOfMemoryError &error) {
    caught = std::string("OutOfMemoryError: ") + error.what();
  } catch (const std::exception &error) {
    caught = std::string("RuntimeError: ") + error.what();
  }
  return caught.c_str();
}

// Every filter holds a copy of this, so that its count tells how many filters exist.
static auto filters = std::make_shared<int>();
extern "C" long count_filters() { return filters.use_count() - 1; }

using Pool = std::pair<unsigned long long, unsigned long long>;
extern "C" void call_begin(void (*begin)(int, Pool, std::function<bool(void *)>), unsigned pool, void *stream) {
  begin(0, {pool, 0}, [stream, counted = filters](void *other) { return other == stream; });
}
