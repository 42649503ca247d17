//! UMF's disjoint pool over its provider of untouched pages, set to pool every size that is used.

use crate::churn::{Contender, Workload};
use libloading::Library;
use std::ffi::{c_int, c_void};
use std::ptr::{NonNull, null_mut};

type Handle = *mut c_void;
const OWN_PROVIDER: u32 = 1;
const DISABLE_TRACKING: u32 = 2;

pub struct Umf {
    pool: Handle,
    allocate: unsafe extern "C" fn(Handle, usize) -> *mut c_void,
    free: unsafe extern "C" fn(Handle, *mut c_void) -> c_int,
    destroy: unsafe extern "C" fn(Handle) -> c_int,
    _library: Library,
}

impl Contender for Umf {
    type Handle = NonNull<c_void>;

    fn new(workload: &Workload) -> Option<Self> {
        // SAFETY: the types are those of UMF 1.2's headers, and each handle is used after it is made.
        unsafe {
            let library = Library::new("libumf.so.1").ok()?;
            macro_rules! call {
                ($name:literal($($argument:expr => $type:ty),*) -> $result:ty) => {
                    library.get::<unsafe extern "C" fn($($type),*) -> $result>($name).ok()?($($argument),*)
                };
            }
            let (mut settings, mut provider, mut pool) = (null_mut(), null_mut(), null_mut());
            let os = call!("umfOsMemoryProviderOps"() -> Handle);
            let disjoint = call!("umfDisjointPoolOps"() -> Handle);
            let statuses = [
                call!("umfOsMemoryProviderParamsCreate"(&mut settings => *mut Handle) -> c_int),
                call!("umfMemoryProviderCreate"(os => Handle, settings => Handle, &mut provider => *mut Handle) -> c_int),
                call!("umfDisjointPoolParamsCreate"(&mut settings => *mut Handle) -> c_int),
                call!("umfDisjointPoolParamsSetMinBucketSize"(settings => Handle, 16 => usize) -> c_int),
                call!("umfDisjointPoolParamsSetMaxPoolableSize"(settings => Handle, 2 * workload.most as usize => usize) -> c_int),
                call!("umfDisjointPoolParamsSetCapacity"(settings => Handle, 1 << 20 => usize) -> c_int),
                call!("umfPoolCreate"(disjoint => Handle, provider => Handle, settings => Handle, OWN_PROVIDER | DISABLE_TRACKING => u32, &mut pool => *mut Handle) -> c_int),
            ];
            assert_eq!(statuses, [0; 7]);
            Some(Self {
                pool,
                allocate: *library.get("umfPoolMalloc").ok()?,
                free: *library.get("umfPoolFree").ok()?,
                destroy: *library.get("umfPoolDestroy").ok()?,
                _library: library,
            })
        }
    }

    #[inline]
    fn allocate(&mut self, size: u32) -> Self::Handle {
        // SAFETY: the pool is live.
        NonNull::new(unsafe { (self.allocate)(self.pool, size as usize) }).unwrap()
    }

    #[inline]
    fn free(&mut self, handle: Self::Handle) {
        // SAFETY: it is from this pool.
        assert_eq!(unsafe { (self.free)(self.pool, handle.as_ptr()) }, 0);
    }
}

impl Drop for Umf {
    fn drop(&mut self) {
        // SAFETY: the pool is not used again.
        unsafe { (self.destroy)(self.pool) };
    }
}
