//! What a call of the driver's can do to the work on a GPU. Numbers are places among the call's arguments.

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Effect {
    /// It neither submits work, nor could tell whether earlier work has been submitted.
    Nothing,
    /// It submits no work, but may wait for earlier work, see its results, or change how it would run.
    Observes,
    Submits(On, Job),
    /// It launches the executable that comes first, on the stream that follows.
    Launches,
    /// It records the event that comes first, on the stream that follows.
    Records,
    /// The stream that comes first waits for the event that follows.
    Awaits,
    /// If it succeeds, this has finished.
    Finds(Finished),
    /// It lets something that we do not see record this event.
    SharesEvent(Place),
    /// It lets something that we do not see reach memory.
    Shares(Shared),
    Maps(Mapping),
    /// It makes a stream.
    Opens,
    /// It makes an executable of the graph that comes second.
    Instantiates,
    /// It gives the executable that comes first other code to run.
    Changes(Change),
    /// It changes that executable in some other way.
    Updates,
    /// It gives a function an attribute's value, all three at these places.
    Sets([usize; 3]),
    /// It may change how any kernel is launched.
    Configures,
    /// It destroys or frees what comes first.
    Ends(Object),
    /// It lets one GPU's kernels reach another's memory.
    Peers,
    /// It may do any of these, on any stream.
    Unknown,
}

/// The stream that work goes on.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum On {
    Stream(usize),
    Default,
    /// That of the launch configuration that comes first.
    Configured,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Job {
    /// It runs the function at this place.
    Kernel(usize),
    /// The same, in a call whose grid and arguments we can read.
    Launch(usize),
    Copy {
        to: Option<usize>,
        from: Option<usize>,
        bytes: usize,
    },
    /// A copy that the first argument describes.
    Copy2D,
    Copy3D,
    /// The arguments are an address, a value and a count of elements of this many bytes.
    Fill(u8),
    /// The same with a pitch after the address, and a width and a height for the count.
    Fill2D(u8),
    /// It writes, or waits for, this many bytes at the address that follows the stream.
    WriteValue(u8),
    WaitValue(u8),
    /// It calls a function on the host.
    Calls,
    /// It waits for another program, and touches no memory.
    Waits,
    /// It waits for nothing, and touches no memory that is in use.
    Passes,
    /// The same, but it frees the memory that comes first.
    Frees,
    /// It waits for nothing, and may touch any memory.
    Touches,
    /// It may wait for anything, and touch any memory.
    Anything,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Finished {
    /// The one that comes first.
    Stream,
    Event,
    /// The current one, unless the argument at this place names another.
    Context(Option<usize>),
}

/// Where a call has a handle or an address.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Place {
    Argument(usize),
    /// It is stored through the first argument.
    Result,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Shared {
    /// The allocation that holds this address.
    Address(Place),
    /// The range with the start at this place, and the length at the next.
    Range(usize),
    /// Wherever this handle of `cuMemCreate`'s is mapped.
    Handle(usize),
}

/// The calls with which a program maps memory itself.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Mapping {
    Map,
    Unmap,
    Grant,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Change {
    /// To that of the graph at this place.
    Graph(usize),
    /// To what the parameters that come third say, of a kernel node or of any kind.
    Kernel,
    Node,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Object {
    Stream,
    Event,
    Executable,
    Context,
    Allocation,
}
