# shellcheck shell=bash
# The trainer.

# TORCHRUN holds torchrun's options, for several processes or machines.
commands+=('train ARGS|train a model on captures, with PyTorch (a large download); see --help')
command_train() {
    local environment=reference pins=("${reference_pins[@]}") launcher=() gpus=(/dev/nvidia[0-9]*)
    if ((${#gpus[@]})); then environment=gpu pins=("${gpu_pins[@]}"); fi
    need_environment "$environment" "${pins[@]}"
    build build/kiln
    [[ -z ${TORCHRUN:-} ]] || read -ra launcher <<<"-m torch.distributed.run $TORCHRUN"
    cd "$caller"
    PYTHONSAFEPATH=1 PYTHONPATH=$root/models exec "$deps/$environment/bin/python" "${launcher[@]}" -m train "$@"
}
