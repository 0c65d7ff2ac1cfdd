#pragma once
namespace opsmith {
struct Schedule {};
}  // namespace opsmith
