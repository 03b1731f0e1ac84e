/* Launches toy.h against the mock driver at each size: sweep FIRST LAST. A size that is refused prints "refused". */
#include <stdio.h>

#include "toy.h"

int main(int count, char **words) {
    toy_handle *handle;
    toy_tensors tensors = {(void *)0xa00};
    if (count != 3 || toy_load(&handle) != CUDA_SUCCESS)
        return 1;
    for (toy_shape shape = {atoll(words[1])}; shape.n <= atoll(words[2]); shape.n++)
        if (toy_launch(handle, &shape, TOY_FP32, &tensors, NULL, 0, 0) != CUDA_SUCCESS)
            puts("refused");
    toy_unload(handle);
    return 0;
}
