// The whole ROM of the emulated machine: from reset to 64-bit mode, and on to the address at ENTRY.
.code16
start:
    lgdtl %cs:descriptor - start
    movl $0x40620, %eax  // CR4: large addresses, SSE and XSAVE
    movl %eax, %cr4
    movl $PAGES, %eax
    movl %eax, %cr3
    movl $0xc0000080, %ecx  // EFER: long mode
    rdmsr
    orl $0x100, %eax
    wrmsr
    movl $0x80000003, %eax  // CR0: paging and protection
    movl %eax, %cr0
    ljmpl $8, $0xf0000 + wide - start
.code64
wide:
    // Bochs loads the image in one piece, but hands out its blocks as they are first touched. So touch them in order.
    movl $PAGES, %esp
    movl %esp, %eax
1:  movl (%rax), %ecx
    addl $0x10000, %eax
    cmpl ENTRY - 8, %eax
    jb 1b
    movl $13, %eax  // keep whichever of the x87, SSE, AVX and AVX-512 registers there are
    xorl %ecx, %ecx
    cpuid
    andl $0xe7, %eax
    xorl %edx, %edx
    xorl %ecx, %ecx
    xsetbv
    movl $ENTRY, %eax
    call *%rax
    xchgw %bx, %bx  // Bochs stops here for its debugger
    hlt
.balign 8
segments:
    .quad 0, 0x00209b0000000000
descriptor:
    .word 15
    .long 0xf0000 + segments - start
.org 0xfff0
.code16
    ljmp $0xf000, $0
.org 0x10000
