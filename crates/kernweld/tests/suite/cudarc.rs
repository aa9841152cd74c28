//! cudarc's streams and buffers. Without a GPU there are none to use.

use crate::harness::*;
use ::cudarc::driver::CudaContext;
use kernweld::*;

#[test]
fn cudarc_and_kernweld_share_streams_and_buffers() {
    at_every_level(|rig| {
        refused(rig.cell(0).into_cudarc(), ErrorKind::InvalidValue, "did not come from cudarc");
        if device_kind() != DeviceKind::Cuda {
            return;
        }
        let context = CudaContext::new(0).unwrap();
        for theirs in [context.default_stream(), context.new_stream().unwrap()] {
            let stream = rig.device.stream_from_cudarc(&theirs).unwrap();
            let log = rig.device.buffer_from_cudarc(theirs.clone_htod(&[1u32]).unwrap()).unwrap();
            let graph =
                stream.capture(|stream| [2, 3].iter().try_for_each(|&digit| stream.submit(&rig.append(&log, digit))));
            let executable = rig.instantiate(&graph.unwrap());
            stream.submit(&rig.slow_store(log.address(), 9)).and(executable.launch(&stream)).unwrap();
            // Their wait covers our work, since the stream is one and the same.
            theirs.synchronize().unwrap();
            assert!(stream.is_idle().unwrap());
            drop((executable, stream));
            assert_eq!(theirs.clone_dtoh(&log.into_cudarc().unwrap()).unwrap(), [923]);

            let shared = rig.device.buffer_from_cudarc(theirs.clone_htod(&[5u32]).unwrap()).unwrap();
            let view = shared.slice(..);
            refused(shared.into_cudarc(), ErrorKind::IllegalState, "still uses");
            assert_eq!(value(&view), 5);
        }
    });
}
