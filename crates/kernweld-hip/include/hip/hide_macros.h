/* A program may define any letter as a macro, as with -DN=4. So a header that uses such names hides those between this file
 * and KW_RESTORE_MACROS. It is included many times. */
#define KW_EACH_LETTER(action) \
  action("a") action("b") action("c") action("d") action("e") action("f") action("g") action("h") action("i") \
  action("j") action("k") action("l") action("m") action("n") action("o") action("p") action("q") action("r") \
  action("s") action("t") action("u") action("v") action("w") action("x") action("y") action("z") action("A") \
  action("B") action("C") action("D") action("E") action("F") action("G") action("H") action("I") action("J") \
  action("K") action("L") action("M") action("N") action("O") action("P") action("Q") action("R") action("S") \
  action("T") action("U") action("V") action("W") action("X") action("Y") action("Z")
#define KW_PRAGMA(text) _Pragma(#text)
#define KW_PUSH_MACRO(name) KW_PRAGMA(push_macro(name))
#define KW_POP_MACRO(name) KW_PRAGMA(pop_macro(name))
#define KW_RESTORE_MACROS KW_EACH_LETTER(KW_POP_MACRO)

KW_EACH_LETTER(KW_PUSH_MACRO)
#undef a
#undef b
#undef c
#undef d
#undef e
#undef f
#undef g
#undef h
#undef i
#undef j
#undef k
#undef l
#undef m
#undef n
#undef o
#undef p
#undef q
#undef r
#undef s
#undef t
#undef u
#undef v
#undef w
#undef x
#undef y
#undef z
#undef A
#undef B
#undef C
#undef D
#undef E
#undef F
#undef G
#undef H
#undef I
#undef J
#undef K
#undef L
#undef M
#undef N
#undef O
#undef P
#undef Q
#undef R
#undef S
#undef T
#undef U
#undef V
#undef W
#undef X
#undef Y
#undef Z
