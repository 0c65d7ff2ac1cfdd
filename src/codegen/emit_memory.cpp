#include <llvm/IR/IntrinsicsX86.h>

#include <bit>
#include <numeric>

#include "codegen/emit_llvm.h"

namespace opsmith {
namespace {

using llvm::Value;

/// Arrays may sit at any address.
constexpr llvm::Align kUnaligned;
/// Up to this stride, loading the gaps too is faster than loading each lane.
constexpr int kWidestLoadedStride = 4;
constexpr int kSpareBytes = 256 * 8 * kWidestLoadedStride;  // The most lanes, of the widest type.

template <typename Instruction>
Instruction* tagged(Instruction* instruction, const MemoryAccess& access) {
  instruction->setMetadata(llvm::LLVMContext::MD_tbaa, access.alias_class);
  return instruction;
}

/// The step between lanes in elements, or zero unless that is a small known number.
int stride_of(const MemoryAccess& access) {
  const auto* step = llvm::dyn_cast_or_null<llvm::ConstantInt>(access.step);
  const int size = size_of(access.type.dtype);
  if (step == nullptr || step->getSExtValue() % size != 0) return 0;
  const std::int64_t stride = step->getSExtValue() / size;
  return std::abs(stride) <= kWidestLoadedStride ? static_cast<int>(stride) : 0;
}

/// How many leading lanes take part, or zero if that is not how the predicate goes. A scalar
/// predicate takes all lanes or none.
int leading_lanes(const MemoryAccess& access) {
  const int lanes = access.type.lanes;
  if (!access.predicate->getType()->isVectorTy()) return lanes;
  auto* mask = llvm::dyn_cast<llvm::Constant>(access.predicate);
  if (mask == nullptr) return 0;
  int count = 0;
  for (int lane = 0; lane < lanes; ++lane) {
    if (!mask->getAggregateElement(lane)->isOneValue()) continue;
    if (count++ != lane) return 0;
  }
  return count;
}

bool is_never(Value* predicate) {
  const auto* constant = llvm::dyn_cast<llvm::Constant>(predicate);
  return constant != nullptr && constant->isNullValue();
}

Value* lane_of(Builder& builder, Value* value, int lane) {
  return value->getType()->isVectorTy() ? builder.CreateExtractElement(value, lane) : value;
}

}  // namespace

bool MemoryEmitter::can_mask(const MemoryAccess& access) const {
  return size_of(access.type.dtype) >= 4 ? machine_.masks_wide_lanes : machine_.masks_small_lanes;
}

/// An odd number of lanes would take several instructions. Masks of AVX2 are slower still.
bool MemoryEmitter::prefers_mask(int stride, int count) const {
  return machine_.masks_small_lanes && stride == 1 && !std::has_single_bit<unsigned>(count);
}

/// An access that must not happen goes to the stack instead, which needs no branch.
Value* MemoryEmitter::or_spare(Value* predicate, Value* address) {
  if (predicate == builder_.getTrue()) return address;
  if (spare_ == nullptr) {
    spare_ = emit_local(builder_, llvm::ArrayType::get(builder_.getInt8Ty(), kSpareBytes));
  }
  return builder_.CreateSelect(predicate, address, spare_);
}

Value* MemoryEmitter::lane_address(const MemoryAccess& access, int lane) {
  Value* offset =
      builder_.CreateSExt(lane_of(builder_, access.offset, lane), builder_.getInt64Ty());
  Value* address =
      offset == builder_.getInt64(0) ? access.base : builder_.CreatePtrAdd(access.base, offset);
  if (access.step == nullptr || lane == 0) return address;
  return builder_.CreatePtrAdd(address, builder_.CreateMul(access.step, builder_.getInt64(lane)));
}

/// Loads everything from the first of `count` lanes to the last, and picks the lanes out of it.
Value* MemoryEmitter::load_run(const MemoryAccess& access, llvm::Type* element, int stride,
                               int count) {
  const int span = std::abs(stride) * (count - 1) + 1;
  Value* address = lane_address(access, stride < 0 ? count - 1 : 0);
  if (!access.predicate->getType()->isVectorTy()) address = or_spare(access.predicate, address);
  const auto load_from = [&](int first, int length) {
    Value* start = first == 0 ? address : builder_.CreateConstGEP1_32(element, address, first);
    return tagged(
        builder_.CreateAlignedLoad(llvm::FixedVectorType::get(element, length), start, kUnaligned),
        access);
  };
  if (stride == 1 && count == access.type.lanes) return load_from(0, span);
  // Two loads that overlap take fewer instructions than one of an odd length.
  const auto half = static_cast<int>(std::bit_floor<unsigned>(span));
  std::vector<int> both(2 * static_cast<std::size_t>(half));
  std::iota(both.begin(), both.end(), 0);
  Value* run = builder_.CreateShuffleVector(load_from(0, half), load_from(span - half, half), both);
  // Idle lanes are zero, which no arithmetic is slow on.
  std::vector<int> positions(access.type.lanes, 2 * half);
  for (int lane = 0; lane < count; ++lane) {
    const int position = lane * stride + (stride < 0 ? span - 1 : 0);
    positions[lane] = position < half ? position : position + 2 * half - span;
  }
  return builder_.CreateShuffleVector(run, llvm::Constant::getNullValue(run->getType()), positions);
}

Value* MemoryEmitter::load_bits(const MemoryAccess& access, llvm::Type* element) {
  const int lanes = access.type.lanes;
  const auto load_lane = [&](int lane, Value* predicate) {
    return tagged(builder_.CreateAlignedLoad(
                      element, or_spare(predicate, lane_address(access, lane)), kUnaligned),
                  access);
  };
  if (access.step == nullptr && !access.offset->getType()->isVectorTy()) {
    Value* value = load_lane(0, emit_any(builder_, access.predicate));
    return lanes == 1 ? value : builder_.CreateVectorSplat(lanes, value);
  }
  const int stride = stride_of(access);
  const int count = leading_lanes(access);
  if (stride != 0 && count > 0 && !prefers_mask(stride, count))
    return load_run(access, element, stride, count);
  llvm::Type* type = llvm::FixedVectorType::get(element, lanes);
  Value* result = llvm::Constant::getNullValue(type);
  if (stride == 1 && can_mask(access)) {
    return tagged(builder_.CreateMaskedLoad(type, lane_address(access, 0), kUnaligned,
                                            access.predicate, result),
                  access);
  }
  for (int lane = 0; lane < lanes; ++lane) {
    Value* predicate = lane_of(builder_, access.predicate, lane);
    if (!is_never(predicate))
      result = builder_.CreateInsertElement(result, load_lane(lane, predicate), lane);
  }
  return result;
}

Value* MemoryEmitter::load(const MemoryAccess& access) {
  const bool is_bool = access.type.dtype == DType::Bool;
  Value* value = load_bits(access, llvm_type(builder_, is_bool ? DType::U8 : access.type.dtype));
  // What the stack holds is arbitrary, and must be the same at each use.
  if (!llvm::isa<llvm::Constant>(access.predicate)) value = builder_.CreateFreeze(value);
  return is_bool ? builder_.CreateIsNotNull(value) : value;
}

/// Only an aligned vector can bypass the cache, and alignment is not known until the call.
void MemoryEmitter::stream(const MemoryAccess& access, Value* address, Value* value) {
  has_streamed_ = true;
  llvm::LLVMContext& context = builder_.getContext();
  llvm::Function* function = builder_.GetInsertBlock()->getParent();
  auto* aligned = llvm::BasicBlock::Create(context, "stream", function);
  auto* unaligned = llvm::BasicBlock::Create(context, "store", function);
  auto* done = llvm::BasicBlock::Create(context, "stored", function);
  const int bytes = std::min(access.type.lanes * size_of(access.type.dtype), machine_.vector_bytes);
  Value* misalignment =
      builder_.CreateAnd(builder_.CreatePtrToInt(address, builder_.getInt64Ty()), bytes - 1);
  builder_.CreateCondBr(builder_.CreateIsNull(misalignment), aligned, unaligned);
  for (llvm::BasicBlock* block : {aligned, unaligned}) {
    builder_.SetInsertPoint(block);
    auto* store = tagged(
        builder_.CreateAlignedStore(value, address, llvm::Align(block == aligned ? bytes : 1)),
        access);
    if (block == aligned) {
      store->setMetadata(
          llvm::LLVMContext::MD_nontemporal,
          llvm::MDNode::get(context, llvm::ConstantAsMetadata::get(builder_.getInt32(1))));
    }
    builder_.CreateBr(done);
  }
  builder_.SetInsertPoint(done);
}

void MemoryEmitter::store(const MemoryAccess& access, Value* value, bool streams) {
  const int lanes = access.type.lanes;
  if (access.type.dtype == DType::Bool)
    value = builder_.CreateZExt(value, llvm_type(builder_, {DType::U8, lanes}));
  const int stride = stride_of(access);
  const int count = leading_lanes(access);
  if (std::abs(stride) == 1 && count > 0 && !prefers_mask(stride, count)) {
    Value* address = lane_address(access, stride < 0 ? count - 1 : 0);
    if (!access.predicate->getType()->isVectorTy()) address = or_spare(access.predicate, address);
    std::vector<int> positions(count);
    std::iota(positions.begin(), positions.end(), 0);
    if (stride < 0) std::ranges::reverse(positions);
    if (stride < 0 || count < lanes) value = builder_.CreateShuffleVector(value, positions);
    if (streams && count == lanes && lanes * size_of(access.type.dtype) >= 16 &&
        machine_.has_streaming_stores) {
      return stream(access, address, value);
    }
    tagged(builder_.CreateAlignedStore(value, address, kUnaligned), access);
  } else if (stride == 1 && can_mask(access)) {
    tagged(builder_.CreateMaskedStore(value, lane_address(access, 0), kUnaligned, access.predicate),
           access);
  } else {
    for (int lane = 0; lane < lanes; ++lane) {
      Value* predicate = lane_of(builder_, access.predicate, lane);
      if (is_never(predicate)) continue;
      Value* address = or_spare(predicate, lane_address(access, lane));
      tagged(builder_.CreateAlignedStore(lane_of(builder_, value, lane), address, kUnaligned),
             access);
    }
  }
}

void MemoryEmitter::finish() {
  if (has_streamed_)
    builder_.CreateIntrinsic(builder_.getVoidTy(), llvm::Intrinsic::x86_sse_sfence, {});
}

}  // namespace opsmith
