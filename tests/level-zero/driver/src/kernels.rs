//! Kernels and their launches.

use std::ffi::{CStr, CString};

use outboard_level_zero_sys::*;

use crate::devices::{LOCAL_MEMORY, MAX_GROUP, MAX_GROUP_COUNT, profile};
use crate::lists::Links;
use crate::pocl::{self, Argument, Kind};
use crate::state::{Handle, answer, chain, require_tag};

/// Less than the device takes, and less again where an extension can tell so.
fn largest_group() -> u32 {
    if profile().extensions { 192 } else { 256 }
}

pub(crate) struct Kernel {
    pub module: Handle,
    name: CString,
    /// Judges arguments. Each launch has an instance of its own.
    judge: pocl::Kernel,
    parameters: Vec<(Kind, Option<Argument>)>,
    local_bytes: u32,
    group: Option<[u32; 3]>,
    indirect_access: u32,
}

entry_points! {
    fn zeKernelCreate(state, module: Handle, it: &ze_kernel_desc_t, to: &mut Handle) {
        require_tag(it.stype, ZE_STRUCTURE_TYPE_KERNEL_DESC)?;
        // SAFETY: the caller passes a C string.
        let name = unsafe { CStr::from_ptr(it.pKernelName) }.to_owned();
        let owner = state.modules.get(module)?;
        let built = owner.built()?;
        if !owner.spirv.has_kernel(&name.to_string_lossy()) {
            return answer(ZE_RESULT_ERROR_INVALID_KERNEL_NAME);
        }
        let judge = built.program.kernel(&name);
        let parameters = judge.parameters().into_iter().map(|kind| (kind, None)).collect();
        let local_bytes = judge.local_bytes();
        *to = state.kernels.add(Kernel { module, name, judge, parameters, local_bytes, group: None, indirect_access: 0 });
        Ok(())
    }

    fn zeKernelDestroy[kernel](state, kernel: Handle) {
        state.kernels.get(kernel)?;
        state.require_unused(kernel)?;
        state.kernels.0.remove(&kernel);
        Ok(())
    }

    fn zeKernelGetProperties(state, kernel: Handle, to: &mut ze_kernel_properties_t) {
        let kernel = state.kernels.get(kernel)?;
        (to.numKernelArgs, to.localMemSize) = (kernel.parameters.len() as u32, kernel.local_bytes);
        (to.maxSubgroupSize, to.maxNumSubgroups) = (16, 16);
        [to.requiredGroupSizeX, to.requiredGroupSizeY, to.requiredGroupSizeZ] = kernel.judge.required_group();
        for it in chain(to.pNext, &[ZE_STRUCTURE_TYPE_KERNEL_MAX_GROUP_SIZE_EXT_PROPERTIES])?.into_values() {
            // SAFETY: its tag says what it is.
            unsafe { (*it.cast::<ze_kernel_max_group_size_properties_ext_t>()).maxGroupSize = largest_group() };
        }
        require_tag(to.stype, ZE_STRUCTURE_TYPE_KERNEL_PROPERTIES)
    }

    fn zeKernelSetIndirectAccess[kernel](state, kernel: Handle, flags: u32) {
        state.kernels.get(kernel).map(|it| it.indirect_access = flags)
    }

    fn zeKernelSetGroupSize[kernel](state, kernel: Handle, x: u32, y: u32, z: u32) {
        let (kernel, group) = (state.kernels.get(kernel)?, [x, y, z]);
        let fits = (0..3).all(|i| (1..=MAX_GROUP[i]).contains(&group[i])) && x * y * z <= largest_group();
        require!(fits, "the group {group:?} is beyond the limits");
        if ![[0; 3], group].contains(&kernel.judge.required_group()) {
            return answer(ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION);
        }
        kernel.group = Some(group);
        Ok(())
    }

    fn zeKernelSetArgumentValue[kernel](state, kernel: Handle, index: u32, size: usize, value: *const u8) {
        let kernel = state.kernels.get(kernel)?;
        require!((index as usize) < kernel.parameters.len() && size > 0, "there is no such parameter, or no size");
        let (kind, slot) = &mut kernel.parameters[index as usize];
        require!(*kind != Kind::Local || value.is_null(), "local memory takes no value");
        // SAFETY: the caller passes a value of this size, or none.
        let bytes = if value.is_null() { vec![0; size] } else { unsafe { std::slice::from_raw_parts(value, size) }.to_vec() };
        let argument = match kind {
            Kind::Local => Some(Argument::Local(size)),
            Kind::Pointer => bytes.try_into().ok().map(u64::from_ne_bytes).map(Argument::Pointer),
            Kind::Value => Some(Argument::Value(bytes)),
        };
        *slot = argument.filter(|it| kernel.judge.set(index, it));
        if slot.is_none() {
            state.control.note("refused");
            return answer(ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE);
        }
        Ok(())
    }

    fn zeCommandListAppendLaunchKernel[list](
        state, list: Handle, handle: Handle, grid: &ze_group_count_t, signal: Handle, count: u32, waits: *const Handle,
    ) {
        let grid = [grid.groupCountX, grid.groupCountY, grid.groupCountZ];
        require!((0..3).all(|i| (1..=MAX_GROUP_COUNT[i]).contains(&grid[i])), "the grid {grid:?} is beyond the limits");
        let kernel = state.kernels.get(handle)?;
        let arguments: Option<Vec<_>> = kernel.parameters.iter().map(|it| it.1.clone()).collect();
        require!(arguments.is_some() && kernel.group.is_some(), "an argument or the group size is not set");
        let (arguments, group, name) = (arguments.unwrap(), kernel.group.unwrap(), kernel.name.clone());
        let Kernel { module, indirect_access, mut local_bytes, .. } = *kernel;
        state.control.note(format_args!("indirect={indirect_access}"));

        let mut names = vec![handle];
        for argument in &arguments {
            match *argument {
                Argument::Pointer(0) | Argument::Value(_) => {}
                Argument::Pointer(address) => names.extend(state.reach(list, address, 1)?),
                Argument::Local(len) => local_bytes += len as u32,
            }
        }
        require!(local_bytes <= LOCAL_MEMORY, "the group has too much local memory");
        let place = state.lists.get(list).map(|it| (it.context, it.device))?;
        let module = state.modules.get(module)?;
        require!((module.context, module.device) == place, "the kernel is of another context or device");
        let instance = module.built()?.program.kernel(&name);
        // SAFETY: the program under test vouches for its kernel.
        state.append(list, Links(signal, count, waits), names, move || unsafe { instance.run(&arguments, grid, group) })
    }
}
