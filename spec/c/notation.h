/* Pickles from a short notation, for fixtures.
 *
 *   {key value ...}  [item ...]  (item ...)   a dict, a list, a tuple
 *   12  -1  3M  0.5  True  False  None        M multiplies by 2^20, and 3M+512 adds
 *   word  'other text'                        strings
 *   <80 02>                                   opcodes in hexadecimal, as they are
 *
 * Spaces, commas and colons only separate. The memo is used only by opcodes that are spelled out.
 */
#ifndef SPEC_NOTATION_H
#define SPEC_NOTATION_H

#include <stdio.h>

/* Writes a whole pickle of protocol 2. */
void write_pickle(FILE *file, const char *notation);

#endif
