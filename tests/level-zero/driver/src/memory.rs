//! Allocations. As on a real GPU, device memory takes room only once it is resident.

use std::ffi::c_void;

use outboard_level_zero_sys::*;

use crate::devices::{DEVICES, MODELS, profile};
use crate::state::{Handle, Outcome, State, answer, chain, require_tag};

const PAGE: u64 = 4096;
const RELAXED: ze_structure_type_t = ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC;
const IMPORT: ze_structure_type_t = ZE_STRUCTURE_TYPE_EXTERNAL_MEMMAP_SYSMEM_EXT_DESC;

pub(crate) struct Allocation {
    pub context: Handle,
    pub kind: ze_memory_type_t,
    device: Option<usize>,
    len: u64,
    resident: bool,
    /// Absent for imported memory.
    _pages: Option<Pages>,
}

struct Pages(u64, usize);

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is one whole mapping, which no command names.
        unsafe { libc::munmap(self.0 as *mut c_void, self.1) };
    }
}

impl State {
    pub(crate) fn resident_bytes(&self, device: usize) -> u64 {
        let resident =
            self.allocations.values().filter(|it| it.resident && it.device == Some(device));
        resident.map(|it| it.len).sum()
    }

    pub(crate) fn holder(&self, address: u64) -> Option<(u64, &Allocation)> {
        let (&start, allocation) = self.allocations.range(..=address).next_back()?;
        (address - start < allocation.len).then_some((start, allocation))
    }

    /// Checks that a list may name a range, and gives its allocation unless it is pageable.
    pub(crate) fn reach(&mut self, list: Handle, address: u64, len: u64) -> Outcome<Option<u64>> {
        let list = self.lists.get(list)?;
        let (context, device) = (list.context, list.device);
        require!(address != 0 && len != 0, "the range is null or empty");
        let Some((start, it)) = self.holder(address) else { return Ok(None) };
        require!(it.context == context, "the memory is of another context");
        require!(len <= start + it.len - address, "the range leaves its allocation");
        let by_peer_access = it.kind == ZE_MEMORY_TYPE_DEVICE && profile().extensions;
        require!(
            it.device.is_none_or(|it| it == device) || by_peer_access,
            "the memory is another device's"
        );
        Ok(Some(start))
    }

    fn allocate(
        &mut self,
        (context, device): (Handle, Option<usize>),
        kind: ze_memory_type_t,
        (len, align): (u64, u64),
        relaxed: Option<*mut c_void>,
    ) -> Outcome<u64> {
        require!(len > 0 && (align == 0 || align.is_power_of_two()), "bad size or alignment");
        let models = device.map_or(&MODELS[..], |it| &MODELS[it..=it]);
        self.control.note(len);
        if let Some(relaxed) = relaxed {
            // SAFETY: its tag says what it is.
            let flags =
                unsafe { (*relaxed.cast::<ze_relaxed_allocation_limits_ext_desc_t>()).flags };
            require!(
                flags == ZE_RELAXED_ALLOCATION_LIMITS_EXT_FLAG_MAX_SIZE,
                "no limit is relaxed"
            );
            self.control.note("relaxed");
        } else {
            require!(
                models.iter().all(|it| len <= it.largest_allocation),
                "the size is above maxMemAllocSize"
            );
        }
        if models.iter().any(|it| len > it.memory) || align > PAGE {
            return answer(ZE_RESULT_ERROR_UNSUPPORTED_SIZE);
        }
        // No better aligned than was asked, and not zero.
        let offset = align.max(8) % PAGE;
        let size = (offset + len) as usize;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new mapping disturbs nothing, and the bytes written are in it.
        let pages = unsafe {
            let start = libc::mmap(
                std::ptr::null_mut(),
                size,
                libc::PROT_READ | libc::PROT_WRITE,
                flags,
                -1,
                0,
            );
            if start == libc::MAP_FAILED {
                return answer(ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
            }
            start.write_bytes(0xCD, size.min(64 << 10));
            Pages(start as u64, size)
        };
        let address = pages.0 + offset;
        let allocation =
            Allocation { context, kind, device, len, resident: false, _pages: Some(pages) };
        self.allocations.insert(address, allocation);
        Ok(address)
    }

    fn free(&mut self, context: Handle, address: u64) -> Outcome {
        self.require_unused(address)?;
        let ours = self.allocations.remove(&address).is_some_and(|it| it.context == context);
        require!(ours, "{address:#x} is not an allocation of the context");
        Ok(())
    }

    fn import(
        &mut self,
        context: Handle,
        it: &ze_external_memmap_sysmem_ext_desc_t,
    ) -> Outcome<u64> {
        let (address, len) = (it.pSystemMemory as u64, it.size);
        require!(
            len > 0 && address % PAGE == 0 && len % PAGE == 0,
            "imported memory is not whole pages"
        );
        let overlaps = self.holder(address).is_some()
            || self.allocations.range(address..address + len).count() > 0;
        require!(!overlaps, "imported ranges overlap");
        let kind = ZE_MEMORY_TYPE_HOST_IMPORTED;
        self.allocations.insert(
            address,
            Allocation { context, kind, device: None, len, resident: false, _pages: None },
        );
        Ok(address)
    }
}

fn relaxation(it: &ze_device_mem_alloc_desc_t) -> Outcome<Option<*mut c_void>> {
    require_tag(it.stype, ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC)?;
    require!(it.ordinal == 0, "the device has one memory");
    Ok(chain(it.pNext, &[RELAXED])?.remove(&RELAXED))
}

entry_points! {
    fn zeMemAllocDevice(
        state, context: Handle, it: &ze_device_mem_alloc_desc_t, len: u64, align: u64, device: Handle, to: &mut u64,
    ) {
        let place = (context, Some(state.place(context, device)?));
        *to = state.allocate(place, ZE_MEMORY_TYPE_DEVICE, (len, align), relaxation(it)?)?;
        Ok(())
    }

    fn zeMemAllocShared(
        state, context: Handle, it: &ze_device_mem_alloc_desc_t, host: &ze_host_mem_alloc_desc_t,
        len: u64, align: u64, device: Handle, to: &mut u64,
    ) {
        require_tag(host.stype, ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC).and(chain(host.pNext, &[]))?;
        let place = (context, Some(state.place(context, device)?));
        *to = state.allocate(place, ZE_MEMORY_TYPE_SHARED, (len, align), relaxation(it)?)?;
        Ok(())
    }

    fn zeMemAllocHost(state, context: Handle, it: &ze_host_mem_alloc_desc_t, len: u64, align: u64, to: &mut u64) {
        require_tag(it.stype, ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC)?;
        state.contexts.get(context)?;
        let extensions = chain(it.pNext, &[RELAXED, IMPORT])?;
        *to = match extensions.get(&IMPORT) {
            // SAFETY: its tag says what it is.
            Some(import) => state.import(context, unsafe { &*import.cast() }),
            None => state.allocate((context, None), ZE_MEMORY_TYPE_HOST, (len, align), extensions.get(&RELAXED).copied()),
        }?;
        Ok(())
    }

    fn zeMemFree[address](state, context: Handle, address: u64) {
        state.free(context, address)
    }

    fn zeMemFreeExt(state, context: Handle, it: &ze_memory_free_ext_desc_t, address: u64) {
        require_tag(it.stype, ZE_STRUCTURE_TYPE_MEMORY_FREE_EXT_DESC)?;
        require!(profile().extensions, "the driver did not offer free policies");
        require!(it.freePolicy == ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_BLOCKING_FREE, "the policy is not to block");
        crate::lists::await_users(state, address)?;
        state.free(context, address)
    }

    fn zeContextMakeMemoryResident(state, context: Handle, device: Handle, address: u64, len: u64) {
        let device = state.place(context, device)?;
        let room = MODELS[device].memory - state.resident_bytes(device);
        let whole = state.allocations.get_mut(&address).filter(|it| it.context == context && it.len == len);
        require!(whole.is_some(), "the range is not an allocation of the context");
        if len > room {
            return answer(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
        }
        whole.unwrap().resident = true;
        Ok(())
    }

    fn zeMemGetAllocProperties(
        state, context: Handle, address: u64, to: &mut ze_memory_allocation_properties_t, device: Option<&mut Handle>,
    ) {
        state.contexts.get(context)?;
        let found = state.holder(address).map(|it| it.1).filter(|it| it.context == context);
        let owner = found.and_then(|it| it.device);
        to.type_ = found.map_or(ZE_MEMORY_TYPE_UNKNOWN, |it| it.kind);
        to.pageSize = owner.map_or(PAGE, |it| MODELS[it].page_size);
        if to.type_ == ZE_MEMORY_TYPE_SHARED {
            to.pageSize /= 8;
        }
        if let Some(device) = device {
            *device = owner.map_or(0, |it| DEVICES[it]);
        }
        require_tag(to.stype, ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES)
    }

    fn zeMemGetAddressRange(state, context: Handle, address: u64, start: &mut u64, len: &mut u64) {
        state.contexts.get(context)?;
        let Some((base, it)) = state.holder(address).filter(|it| it.1.context == context) else {
            return answer(ZE_RESULT_ERROR_ADDRESS_NOT_FOUND);
        };
        (*start, *len) = (base, it.len);
        Ok(())
    }
}
