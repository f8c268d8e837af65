#pragma once

#include <clocale>

namespace headrace {

// Sets the calling thread's locale while it lives. libarchive converts members' names by that.
class ScopedLocale {
 public:
  static ScopedLocale Plain() {
    static const locale_t plain = newlocale(LC_ALL_MASK, "C", nullptr);
    return ScopedLocale(plain);
  }
  static ScopedLocale Utf8() {
    static const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    return ScopedLocale(utf8);
  }
  ScopedLocale(const ScopedLocale&) = delete;
  ScopedLocale& operator=(const ScopedLocale&) = delete;
  ~ScopedLocale() { uselocale(previous_); }

 private:
  explicit ScopedLocale(locale_t locale) : previous_(uselocale(locale)) {}

  locale_t previous_;
};

}  // namespace headrace
