// The C++ side of a mock of PyTorch: its exceptions, and a caller that catches them.
#include <cstdint>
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
