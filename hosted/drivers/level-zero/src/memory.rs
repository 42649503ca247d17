//! Allocations and page locks.

use std::ffi::c_void;
use std::ptr::{self, null, null_mut};

use outboard_core::driver::{DriverError, DriverResult, Failure, Locked, MemoryKind};
use outboard_level_zero_sys::*;

use crate::session::Session;

type Relaxed = ze_relaxed_allocation_limits_ext_desc_t;

pub(crate) fn pointer(address: u64) -> *mut c_void {
    address as *mut c_void
}

fn chain(extension: &Option<Relaxed>) -> *const c_void {
    extension.as_ref().map_or(null(), |it| ptr::from_ref(it).cast())
}

fn host_description(extension: *const c_void) -> ze_host_mem_alloc_desc_t {
    tagged!(ze_host_mem_alloc_desc_t, ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC, pNext: extension)
}

impl Session {
    pub(crate) fn allocate(&self, kind: MemoryKind, size: u64) -> DriverResult<u64> {
        let address = self.reserve(kind, size)?;
        if kind == MemoryKind::Device {
            // Level Zero commits memory lazily. Without this call, running out of it would fail
            // some later command, when the heap can no longer release its cache and retry.
            let (device, start) = (self.properties.handle, pointer(address));
            // SAFETY: the memory has just been allocated, and nothing uses it yet.
            unsafe {
                ze!(self, zeContextMakeMemoryResident(self.context, device, start, size as usize))
                    .inspect_err(|_| _ = self.free(address))?;
            }
        }
        Ok(address)
    }

    /// The extension that an allocation of this size needs, if any.
    fn relaxed_limits(&self, kind: MemoryKind, size: u64) -> DriverResult<Option<Relaxed>> {
        let largest = match kind {
            MemoryKind::Host => self.platform.largest_host_allocation,
            _ => self.properties.largest_allocation,
        };
        match self.platform.extensions.relaxed_limits {
            _ if size <= largest => Ok(None),
            Some(tag) if size <= isize::MAX as u64 => Ok(Some(
                tagged!(Relaxed, tag, flags: ZE_RELAXED_ALLOCATION_LIMITS_EXT_FLAG_MAX_SIZE),
            )),
            _ => Err(DriverError::new(
                Failure::OutOfMemory,
                "allocate",
                "the size is above the largest allocation",
            )),
        }
    }

    fn reserve(&self, kind: MemoryKind, size: u64) -> DriverResult<u64> {
        if !self.properties.info.has_memory(kind) {
            return Err(DriverError::new(
                Failure::Unsupported,
                "allocate",
                "the device has no such memory",
            ));
        }
        let relaxed = self.relaxed_limits(kind, size)?;
        let relaxed = chain(&relaxed);
        let on_device = tagged!(ze_device_mem_alloc_desc_t, ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC, pNext: relaxed);
        let on_host = host_description(if kind == MemoryKind::Host { relaxed } else { null() });

        let (context, device, mut start) = (self.context, self.properties.handle, null_mut());
        let (size, align) = (size as usize, self.properties.info.alignment as usize);
        // SAFETY: the context is open, and the pointers are to locals.
        unsafe {
            match kind {
                MemoryKind::Device => ze!(
                    self,
                    zeMemAllocDevice(context, &on_device, size, align, device, &mut start)
                ),
                MemoryKind::Host => {
                    ze!(self, zeMemAllocHost(context, &on_host, size, align, &mut start))
                }
                MemoryKind::Shared => ze!(
                    self,
                    zeMemAllocShared(
                        context, &on_device, &on_host, size, align, device, &mut start
                    )
                ),
                _ => Err(DriverError::unsupported("allocate")),
            }
        }?;
        Ok(start as u64)
    }

    /// Frees an allocation.
    ///
    /// # Safety
    ///
    /// It is live, and no queued work uses it.
    pub(crate) unsafe fn free(&self, address: u64) -> DriverResult<()> {
        // SAFETY: as the caller says.
        unsafe { ze!(self, zeMemFree(self.context, pointer(address))) }
    }

    /// Finds the page size with a small allocation, since Level Zero reports it only for
    /// allocations. Some drivers report 0, which gives `None`.
    pub(crate) fn page_size(&self, kind: MemoryKind) -> DriverResult<Option<u64>> {
        if !self.properties.info.has_memory(kind) {
            return Ok(None);
        }
        let probe = self.reserve(kind, 1)?;
        let properties = self.describe(probe);
        // SAFETY: nothing else knows the probe.
        unsafe { self.free(probe) }?;
        Ok(Some(properties?.pageSize).filter(|size| size.is_power_of_two()))
    }

    fn describe(&self, address: u64) -> DriverResult<ze_memory_allocation_properties_t> {
        let mut properties = tagged!(
            ze_memory_allocation_properties_t,
            ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES
        );
        // SAFETY: any address may be asked about, and the result goes to a local.
        unsafe {
            ze!(
                self,
                zeMemGetAllocProperties(
                    self.context,
                    pointer(address),
                    &mut properties,
                    null_mut()
                )
            )
        }?;
        Ok(properties)
    }

    /// # Safety
    ///
    /// These are whole pages, none locked, which stay mapped until they are unlocked.
    pub(crate) unsafe fn lock(&self, host: u64, len: u64) -> DriverResult<u64> {
        if !self.platform.extensions.page_locks {
            let text = "the Level Zero driver cannot lock existing memory";
            return Err(DriverError::new(Failure::Unsupported, "lock_pages", text));
        }
        let relaxed = self.relaxed_limits(MemoryKind::Host, len)?;
        let pages = tagged!(ze_external_memmap_sysmem_ext_desc_t, ZE_STRUCTURE_TYPE_EXTERNAL_MEMMAP_SYSMEM_EXT_DESC,
            pNext: chain(&relaxed), pSystemMemory: pointer(host), size: len);
        let description = host_description(ptr::from_ref(&pages).cast());
        let (align, mut start) = (self.properties.info.lock_size as usize, null_mut());
        // SAFETY: the caller vouches for the pages, and the other pointers are to locals.
        unsafe {
            ze!(self, zeMemAllocHost(self.context, &description, len as usize, align, &mut start))
        }?;
        Ok(start as u64)
    }

    /// Unlocks pages. It first waits for queued copies that touch them, which would otherwise lose
    /// their mapping.
    ///
    /// # Safety
    ///
    /// `host` starts pages that [`Self::lock`] locked.
    pub(crate) unsafe fn unlock(&self, host: u64) -> DriverResult<()> {
        let blocking = tagged!(ze_memory_free_ext_desc_t, ZE_STRUCTURE_TYPE_MEMORY_FREE_EXT_DESC,
            freePolicy: ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_BLOCKING_FREE);
        // SAFETY: a lock is an allocation at the address of its pages.
        unsafe { ze!(self, zeMemFreeExt(self.context, &blocking, pointer(host))) }
    }

    pub(crate) fn locked(&self, host: u64) -> Option<Locked> {
        let kind = self.describe(host).ok()?.type_;
        if kind != ZE_MEMORY_TYPE_HOST && kind != ZE_MEMORY_TYPE_HOST_IMPORTED {
            return None;
        }
        let (mut start, mut len) = (null_mut(), 0);
        // SAFETY: any address may be asked about, and the results go to locals.
        unsafe {
            ze!(self, zeMemGetAddressRange(self.context, pointer(host), &mut start, &mut len))
        }
        .ok()?;
        Some(Locked { host: start as u64, len: len as u64, device: start as u64 })
    }

    pub(crate) fn free_memory(&self) -> Option<u64> {
        if !self.platform.extensions.free_memory {
            return None;
        }
        let mut usable = tagged!(
            ze_device_usablemem_size_ext_properties_t,
            ZE_STRUCTURE_TYPE_DEVICE_USABLEMEM_SIZE_EXT_PROPERTIES
        );
        let mut properties = tagged!(ze_device_properties_t, ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2,
            pNext: (&raw mut usable).cast());
        // SAFETY: the pointers are to locals.
        unsafe { ze!(self, zeDeviceGetProperties(self.properties.handle, &mut properties)) }
            .ok()?;
        Some(usable.currUsableMemSize.min(self.properties.info.memory))
    }
}
