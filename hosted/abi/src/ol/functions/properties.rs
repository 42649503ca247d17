//! The properties of platforms, devices, allocations, queues, events and symbols.

use super::info::{Subject, Value, no_such};
use super::memory::locate;
use crate::boundary::pointer;
use crate::objects::error::{Result, refuse};
use crate::objects::event::Event;
use crate::objects::handles::Handle;
use crate::objects::program::{Definition, Symbol};
use crate::objects::queue::Queue;
use crate::ol::devices::{self, DeviceOrHost, Platform};
use crate::ol::ffi::{self, device_type, memory_type, non_null, symbol_kind};
use crate::ol::releases::Release;
use crate::ol::session::Session;
use core::ffi::c_void;
use outboard_core::driver::{DeviceInfo, MemoryKind, Nameplate};
use outboard_core::heap::{Found, Owner};
use outboard_engine::Device;
use std::sync::Arc;

/// Correct rounding of division and roots, three rounding modes, infinities, subnormals and FMA.
const IEEE_754: u32 = 0x7f;

impl Subject for &'static Platform {
    fn find(_: &Session, handle: Handle) -> Result<Self> {
        devices::platform(handle)
    }

    fn property(&self, release: &Release, property: u32) -> Result<Value> {
        Ok(match property {
            ffi::platform::NAME => self.name.as_str().into(),
            ffi::platform::VENDOR_NAME => self.vendor.into(),
            ffi::platform::VERSION => ffi::VERSION.into(),
            ffi::platform::BACKEND => release.backend(self.backend).into(),
            _ => return no_such("a platform", property),
        })
    }
}

impl Subject for DeviceOrHost {
    fn find(_: &Session, handle: Handle) -> Result<Self> {
        devices::or_host(handle)
    }

    fn property(&self, release: &Release, property: u32) -> Result<Value> {
        use ffi::device::*;
        let Self { platform, device, .. } = *self;
        let info = device.map_or(&DeviceInfo::MINIMAL, Device::info);
        let plate = || {
            let processor = device
                .or_else(|| outboard_engine::discovery::devices_of("cpu").ok()?.first().copied());
            processor.map_or_else(Nameplate::default, |it| it.executor().nameplate())
        };
        let is_gpu = platform.device_type == device_type::GPU;
        let Some(ours) = release.device_property(property) else {
            return no_such("a device", property);
        };
        Ok(match ours {
            TYPE => platform.device_type.into(),
            PLATFORM => platform.handle.into(),
            NAME | PRODUCT_NAME => device.map_or("Virtual Host Device", Device::name).into(),
            UID => device.map_or("HOST", Device::uid).into(),
            VENDOR => platform.vendor.into(),
            VENDOR_ID => platform.pci_id.into(),
            DRIVER_VERSION if is_gpu => plate().driver_version.to_string().as_str().into(),
            DRIVER_VERSION => env!("CARGO_PKG_VERSION").into(),
            MAX_WORK_GROUP_SIZE => info.max_block_threads.into(),
            MAX_WORK_GROUP_SIZE_PER_DIMENSION => info.max_block.into(),
            MAX_WORK_SIZE if device.is_none() => u32::MAX.into(),
            MAX_WORK_SIZE => {
                info.max_grid.into_iter().fold(info.max_block_threads, u32::saturating_mul).into()
            }
            // Counted in groups, as LLVM does. It is also a safe limit if read as work items.
            MAX_WORK_SIZE_PER_DIMENSION => device.map_or([u32::MAX; 3], |_| info.max_grid).into(),
            NUM_COMPUTE_UNITS => info.compute_units.into(),
            MAX_CLOCK_FREQUENCY => plate().clock_mhz.into(),
            MEMORY_CLOCK_RATE => plate().memory_clock_mhz.into(),
            ADDRESS_BITS => usize::BITS.into(),
            MAX_MEM_ALLOC_SIZE | GLOBAL_MEM_SIZE => info.memory.into(),
            WORK_GROUP_LOCAL_MEM_SIZE => u64::from(info.max_shared_bytes).into(),
            SINGLE_FP_CONFIG | DOUBLE_FP_CONFIG => IEEE_754.into(),
            NATIVE_VECTOR_WIDTH_CHAR..=NATIVE_VECTOR_WIDTH_DOUBLE => 1u32.into(),
            HALF_FP_CONFIG | NATIVE_VECTOR_WIDTH_HALF => 0u32.into(),
            SINGLE_FP_SUPPORT | DOUBLE_FP_SUPPORT => true.into(),
            HALF_FP_SUPPORT | COOPERATIVE_LAUNCH_SUPPORT => false.into(),
            _ => return no_such("a device", property),
        })
    }
}

/// An address that is asked about.
pub(in crate::ol) struct Pointer(u64);

impl Subject for Pointer {
    fn find(_: &Session, address: Handle) -> Result<Self> {
        non_null(pointer::<c_void>(address.0), "Ptr").map(Self)
    }

    fn property(&self, _: &Release, property: u32) -> Result<Value> {
        let Some((device, Some(found @ Found { owner: Owner::User, .. }))) = locate(self.0) else {
            refuse!(NotFound, "{:#x} is not in an allocation of the program's", self.0)
        };
        Ok(match property {
            ffi::memory::DEVICE => devices::handle_of(device).into(),
            ffi::memory::BASE => found.span.start().into(),
            ffi::memory::SIZE => found.span.len().into(),
            ffi::memory::TYPE => Value::from(match found.pool.kind() {
                MemoryKind::Host => memory_type::HOST,
                MemoryKind::Shared => memory_type::MANAGED,
                _ => memory_type::DEVICE,
            }),
            _ => return no_such("an allocation", property),
        })
    }
}

impl Subject for Arc<Queue> {
    fn find(session: &Session, handle: Handle) -> Result<Self> {
        session.queues.get(handle)
    }

    fn property(&self, release: &Release, property: u32) -> Result<Value> {
        match property {
            _ if property >= release.queue_properties => no_such("a queue", property),
            ffi::queue::DEVICE => Ok(devices::handle_of(self.device).into()),
            ffi::queue::EMPTY => {
                self.poll().map(Value::from).map_err(|error| self.with_last_kernel(error))
            }
            _ => no_such("a queue", property),
        }
    }
}

impl Subject for Arc<Event> {
    fn find(session: &Session, handle: Handle) -> Result<Self> {
        session.events.get(handle)
    }

    fn property(&self, release: &Release, property: u32) -> Result<Value> {
        match property {
            _ if property >= release.event_properties => no_such("an event", property),
            ffi::event::QUEUE => Ok(self.queue_handle.into()),
            ffi::event::IS_COMPLETE => self.poll().map(Value::from),
            _ => no_such("an event", property),
        }
    }
}

impl Subject for Arc<Symbol> {
    fn find(session: &Session, handle: Handle) -> Result<Self> {
        session.symbols.get(handle)
    }

    fn property(&self, _: &Release, property: u32) -> Result<Value> {
        use ffi::symbol::{ADDRESS, KIND, SIZE};
        Ok(match (property, &self.definition) {
            (KIND, Definition::Kernel(_)) => symbol_kind::KERNEL.into(),
            (KIND, Definition::Variable(_)) => symbol_kind::GLOBAL_VARIABLE.into(),
            (ADDRESS, Definition::Variable(global)) => global.address.into(),
            (SIZE, Definition::Variable(global)) => global.len.into(),
            (ADDRESS | SIZE, _) => refuse!(SymbolKind, "{} is a kernel, not a variable", self.name),
            _ => return no_such("a symbol", property),
        })
    }
}
