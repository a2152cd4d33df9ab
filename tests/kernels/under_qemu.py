"""Run a kernel on an emulated ARM processor, from a process on x86 that believes it is on ARM.

Numba makes machine code only for its host, but the LLVM code before that is portable. We compile that for
AArch64, and link it into a program that maps its standard input, a file with the arguments, and calls it.
"""

import subprocess
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
from numba import typeof
from numba.core import cgutils

TRIPLE = "aarch64-unknown-linux-gnu"
BASE, SIZE = 1 << 32, 1 << 23
MOST_ARGUMENTS = 512
# System call 222 is mmap, here shared and at a fixed address, and 93 is exit.
# There is no C library, and LLVM turns a loop that writes zeros into a call of memset.
START = f"""
    .text
    .global _start
_start:
    mov x0, {BASE}; mov x1, {SIZE}; mov x2, 3; mov x3, 17; mov x4, 0; mov x5, 0; mov x8, 222; svc 0
    bl call_kernel
    mov x8, 93; svc 0
memset:
    cbz x2, 1f
    sub x2, x2, 1; strb w1, [x0, x2]; b memset
1:  ret
"""
CALL_KERNEL = """
define i32 @call_kernel() {{
  {loads}
  %status = call i32 @"{name}"({arguments})
  ret i32 %status
}}
"""
INTRINSIC, DISGUISE = "llvm.aarch64.", "disguised.aarch64."


def disguise_intrinsics():
    """The host cannot compile ARM's intrinsics, so they pass through Numba as calls that are never made."""
    declare = cgutils.get_or_insert_function

    def disguised(module, kind, name):
        if name.startswith(INTRINSIC):
            llvm.add_symbol(name := name.replace(INTRINSIC, DISGUISE), 1)
        return declare(module, kind, name)

    cgutils.get_or_insert_function = disguised


class Emulated:
    """Stands in for a kernel that allocates nothing and returns nothing."""

    def __init__(self, kernel, processor, folder):
        self.kernel, self.processor, self.path = kernel, processor, Path(folder, kernel.__name__)
        self.assembly, self._program = "", cache(self._build)

    def __call__(self, *arguments):
        program = self._program(tuple(map(typeof, arguments)))
        memory = np.memmap(self.path.with_suffix(".memory"), np.uint8, "w+", shape=SIZE)
        # Numba's first two arguments are places for the result and for an exception.
        words, copies, free = [BASE + SIZE - 8] * 2, [], 8 * MOST_ARGUMENTS
        for value in flattened(arguments):
            if isinstance(value, np.ndarray):
                copy = np.ndarray(value.shape, value.dtype, memory, free)
                copy[...] = value
                copies.append((value, copy))
                words += [0, 0, copy.size, copy.itemsize, BASE + free, *copy.shape, *copy.strides]
                free += copy.nbytes + -copy.nbytes % 64
            else:
                words.append(int(value))
        memory.view(np.int64)[: len(words)] = words
        with open(memory.filename, "r+b") as file:
            subprocess.run(["qemu-aarch64", "-cpu", self.processor, program], stdin=file, check=True)
        for value, copy in copies:
            value[...] = copy

    def _build(self, signature):
        self.kernel.compile(signature)
        name, code = (
            self.kernel.overloads[signature].fndesc.llvm_func_name,
            self.kernel.inspect_llvm(signature),
        )
        kinds = [str(argument.type) for argument in llvm.parse_assembly(code).get_function(name).arguments]
        loads = "\n".join(
            f"%a{n} = load {kind}, ptr inttoptr (i64 {BASE + 8 * n} to ptr)" for n, kind in enumerate(kinds)
        )
        arguments = ", ".join(f"{kind} %a{n}" for n, kind in enumerate(kinds))
        # The host has left its own instruction in the counting of references, which these arrays never reach.
        code = code.replace("llvm.x86.atomic.", "unreached.")
        code = code.replace(DISGUISE, INTRINSIC) + CALL_KERNEL.format(
            loads=loads, name=name, arguments=arguments
        )

        # With no processor named, a dot product compiles only if the kernel itself asks for the feature.
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        machine = llvm.Target.from_triple(TRIPLE).create_target_machine(reloc="static", codemodel="small")
        module = llvm.parse_assembly(code)
        module.triple, module.data_layout = TRIPLE, str(machine.target_data)
        self.assembly = machine.emit_assembly(module)
        assemble = ["aarch64-linux-gnu-as", "-march=armv8.6-a", "-o", f"{self.path}.o"]
        subprocess.run(assemble, input=self.assembly + START, text=True, check=True)
        # The missing symbols are Python's, which only Numba's wrapper calls.
        link = ["aarch64-linux-gnu-ld", "--unresolved-symbols=ignore-all", f"{self.path}.o", "-o", self.path]
        subprocess.run(link, check=True)
        return self.path


def flattened(values):
    for value in values:
        yield from flattened(value) if isinstance(value, tuple) else [value]
