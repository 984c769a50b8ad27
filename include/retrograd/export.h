// The library is built with hidden visibility; RETROGRAD_API marks what it exports. Valid as C too.
#pragma once

#if defined(__GNUC__)
#define RETROGRAD_API __attribute__((visibility("default")))
#else
#define RETROGRAD_API
#endif
