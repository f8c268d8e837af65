#include <filesystem>

#include "headrace/cli/command.h"

int main(int argc, char** argv) {
  std::error_code error;
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe", error);
  return headrace::cli::RunCommand({argv + 1, argv + argc}, {.self = {error ? argv[0] : self}});
}
