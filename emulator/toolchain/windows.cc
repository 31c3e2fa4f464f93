// What a Windows library needs from the C runtime, which kernels are linked without.

extern "C" int DllMainCRTStartup(void *, unsigned, void *) { return 1; }

// Windows grows a stack one page at a time, so a frame of rax bytes has its pages touched in order.
asm(R"(
  .globl ___chkstk_ms
___chkstk_ms:
  push %rcx
  xor %ecx, %ecx
1:
  sub $4096, %rcx
  test %al, (%rsp, %rcx)
  push %rcx
  add %rax, %rcx
  pop %rcx
  jg 1b
  pop %rcx
  ret
)");
