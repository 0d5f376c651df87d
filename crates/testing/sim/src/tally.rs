//! Everything that is counted: the faults that were injected, and the paths that they led to.

use std::fmt;

macro_rules! counted {
    ($(#[$doc:meta])* $name:ident { $($variant:ident: $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name { $(#[doc = $text] $variant,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub const fn describe(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }
    };
}

counted! {
    /// Something that goes wrong.
    Fault {
        LostMessage: "a message is lost, and its connection with it",
        LateMessage: "a message is late",
        RepeatedMessage: "a message arrives twice",
        Partition: "a node is cut off",
        LongPartition: "a busy node is cut off for longer than a group waits",
        OneWayPartition: "a node is cut off in one direction",
        FleetPartition: "half of the nodes are cut off",
        ServerCrash: "the server crashes",
        CrashAfterCommit: "the server crashes between a commit and its replies",
        LeaderChange: "another server takes the lead",
        ServerPause: "the server is paused",
        StoreRewind: "the store goes back in time",
        SlowCommit: "a commit is slow",
        FailedCommit: "a commit fails",
        DoubtfulCommit: "a commit succeeds and reports failure",
        PanicInRequest: "a request panics after it has changed the core",
        PanicInTick: "the scheduler panics after it has changed the core",
        ServerClockForward: "the server's clock jumps forward",
        ServerClockBack: "the server's clock jumps back",
        NodeClockForward: "a node's clock jumps forward",
        NodeClockBack: "a node's clock jumps back",
        AgentCrash: "an agent crashes",
        CrashBeforeJournal: "an agent crashes just before a journal write",
        CrashAfterJournal: "an agent crashes between a journal write and its actions",
        CrashDuringStart: "an agent crashes while a container is being started",
        SlowJournal: "a journal write is slow",
        SlowOutput: "the last output of a task is slow to reach the server",
        Reboot: "a machine reboots",
        MachineDeath: "a machine dies for good",
        EngineRestart: "an engine restarts, and its containers die",
        LiveRestore: "an engine restarts, and its containers run on",
        DeadEngine: "an engine is dead for a long time",
        HungEngine: "an engine hangs, and its containers run on",
        BrokenNode: "a node fails every start, and says that it is at fault",
        SilentlyBrokenNode: "a node fails every start, and cannot tell why",
        CopiedAgent: "a copy of a connected agent dials",
        MovedTag: "the images' tag moves to a new build",
        RefusedCall: "the engine refuses a call",
        BrokenCall: "the engine carries out a call and does not answer",
        HungCall: "a call to the engine hangs",
        WedgedContainer: "the engine fails every call about one container",
        ContainerDeath: "a container dies",
        PauseContainerDeath: "a pause container dies",
        ContainerRemoval: "someone removes a container",
        FailingHealthCheck: "a container begins to fail its health check",
        BadRelease: "a container exits at once, or never gets healthy",
        FailedDriver: "a driver fails",
        UnansweredDriver: "a driver does its work and reports failure",
        HungDriver: "a driver hangs",
        LaggingList: "a driver's list is behind",
        NeverJoins: "a launched machine never starts its agent",
        MachineVanishes: "a launched machine vanishes",
        ForeignMachine: "someone else launches a machine in a group",
    }
}

counted! {
    /// Something that the code under test did, or had to face.
    Path {
        Acknowledged: "a request is acknowledged",
        Unanswered: "a request's outcome is unknown to its client",
        Placed: "a task is placed",
        PlacedOnWindows: "a task is placed on Windows",
        Unplaced: "a task finds no room",
        Reload: "the server loads its state again",
        Displaced: "a link displaces an earlier one",
        SilentLink: "a link is dropped for its silence",
        WrittenOff: "a task on a lost node is given up",
        Spared: "a service spares its tasks on lost nodes",
        Deregistered: "a node learns that it was deregistered",
        Deployed: "a deployment completes",
        RolledBack: "a deployment is rolled back",
        Drained: "a task is stopped for a drain",
        ReplacedUnhealthy: "a task is stopped for ill health",
        Adopted: "an agent adopts a running container",
        DiedUnwatched: "a container ends while its agent is down",
        Leftover: "a returning node stops a leftover",
        WaitedForLeftover: "a task waits for a leftover's room",
        NeverRun: "a task is stopped before its node has it",
        StartInDoubt: "a start is in doubt",
        LateStart: "a container starts after its caller has stopped waiting",
        Restarted: "a restart policy starts a container again",
        ConditionMet: "a container starts after a dependency",
        SecretsFetched: "an agent fetches the secrets of a task",
        NetworkAttached: "a task gets an interface of its own",
        SandboxReleased: "an agent stops the pause container of a task that has ended",
        Blocked: "a container's dependency fails it",
        Killed: "a container is killed after its stop timeout",
        GivenUp: "an agent gives a container up",
        Provisioning: "a task waits for a node",
        WaitedInVain: "a task's wait for a node ends at its deadline",
        Launched: "a machine is launched",
        LaunchRepeated: "a launch is repeated, and finds its machine",
        ScaledIn: "an idle machine is drained",
        NotJoined: "a machine that did not join is given up",
        Unrecorded: "a machine from a launch that was given up is found",
        Terminated: "a machine is terminated",
        TerminatedLost: "a lost machine that still runs tasks is given up",
        PauseNoticed: "the server notices that it did not run",
        RewindNoticed: "an agent is told that the store went back in time",
        Stranded: "a task is stranded",
        Reclaimed: "a store that went back in time claims a task again",
        Rejoined: "a node that the store has lost is given a new token",
        CopyRefused: "a copy of an agent is refused",
        Impaired: "the server hears that an engine is away",
        EngineLost: "a task on an impaired node is given up",
        FailedOnBrokenNode: "a task fails on a broken node",
        Tripped: "a circuit breaker trips",
        Pinned: "a pin keeps a task from the tag's newer build",
        Returned: "an unforced update returns to a deployment that still has tasks",
        MovedForDaemon: "a replica is stopped to make room for a daemon",
        HandedOver: "an agent starts a task after those that it replaces",
        ReplacedWithoutHandover: "a stateful task is replaced on a node that cannot hand over",
        StayedOnDrain: "a stateful service stays on a draining node",
        AwaitedData: "a stateful service waits for a node that is away",
        KeptForData: "a node group keeps a machine for its data",
        Released: "a stateful service is released",
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tally {
    pub events: u64,
    pub virtual_milliseconds: u64,
    /// The longest that a cluster took to come to rest after its last fault, clock corrections aside.
    pub slowest_rest_milliseconds: u64,
    faults: [u64; Fault::ALL.len()],
    paths: [u64; Path::ALL.len()],
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            events: 0,
            virtual_milliseconds: 0,
            slowest_rest_milliseconds: 0,
            faults: [0; Fault::ALL.len()],
            paths: [0; Path::ALL.len()],
        }
    }
}

impl Tally {
    pub(crate) fn fault(&mut self, fault: Fault) {
        self.faults[fault as usize] += 1;
    }

    pub(crate) fn path(&mut self, path: Path) {
        self.paths[path as usize] += 1;
    }

    pub fn add(&mut self, other: &Self) {
        self.events += other.events;
        self.virtual_milliseconds += other.virtual_milliseconds;
        self.slowest_rest_milliseconds = self.slowest_rest_milliseconds.max(other.slowest_rest_milliseconds);
        let counts = self.faults.iter_mut().chain(&mut self.paths);
        counts.zip(other.faults.iter().chain(&other.paths)).for_each(|(sum, more)| *sum += more);
    }

    /// Yields each fault and then each path, with how often it occurred.
    pub fn counts(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let faults = Fault::ALL.iter().map(|fault| fault.describe()).zip(self.faults);
        faults.chain(Path::ALL.iter().map(|path| path.describe()).zip(self.paths))
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.counts().try_for_each(|(what, count)| writeln!(f, "{count:>10}  {what}"))?;
        write!(
            f,
            "{} events in {:.1} simulated hours; the slowest cluster came to rest in {} s",
            self.events,
            self.virtual_milliseconds as f64 / 3.6e6,
            self.slowest_rest_milliseconds / 1000
        )
    }
}
