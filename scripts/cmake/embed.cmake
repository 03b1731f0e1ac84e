# Writes OUTPUT, a C file that defines `embedded_files` from the FILES under ROOT. Run with `cmake -P`.
set(arrays "")
set(entries "")
set(index 0)
foreach(name IN LISTS FILES)
  file(READ "${ROOT}/${name}" hex HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${hex}")
  string(APPEND arrays "static const unsigned char file_${index}[] = {${bytes}0};\n")
  string(APPEND entries "    {\"${name}\", (const char *)file_${index}},\n")
  math(EXPR index "${index} + 1")
endforeach()
file(WRITE "${OUTPUT}"
  "#include \"base/install.h\"\n${arrays}const EmbeddedFile embedded_files[] = {\n${entries}    {0, 0},\n};\n")
