// A Spin model of BlockBarrier and StagedLink in src/device/direct, as run_pipeline and run_zero_copy use them. It checks
// the reuse of the three staging areas and of the callers' buffers over every series of CALLS calls. A call passes one
// or two barriers, so it may begin on any area. Data is read as late as the pipeline ever reads it.
//
// With GIVES_UP, any wait may give up, and the rank then goes on to the kernels that are queued behind it. The model
// checks that no rank passes a barrier which a peer has not entered, and that a call which ends normally is right.
//
// A rank has one block of one thread here, since blocks share neither flags nor areas. Memory is sequentially
// consistent, and barrier.cpp has the memory orders. The round has 63 bits in the product, and so never wraps.
//
// RANKS is 2 or 3. Each macro in lower case that an #ifdef tests is a mutation, which `run` lists.

#include "peers.pml"

#define GIVEN_UP 128
#ifdef two_areas
#define AREAS 2
#else
#define AREAS 3
#endif
#define STAGED(owner, round, sender) staging[((owner) * AREAS + (round) % AREAS) * RANKS + (sender)]

#ifdef equal_comparison
#define HAS_ARRIVED (arrivals[me * RANKS + PEER] == round)
#else
#define HAS_ARRIVED (arrivals[me * RANKS + PEER] >= round)
#endif

#ifdef announces_after_giving_up
#define ANNOUNCED round
#else
#define ANNOUNCED (round < GIVEN_UP -> round : 0)
#endif

#ifdef sends_after_giving_up
#define MAY_SEND true
#else
#define MAY_SEND (round < GIVEN_UP)
#endif

// This names a barrier, and the data that it guards, by the call and not by the round.
#define STEP(phase) (1 + 2 * call + (phase))

// A staged call has a phase for each chunk, and one more if it takes two hops.
mtype = { one_phase, two_phases, zero_copy };
mtype plan[CALLS];

byte arrivals[RANKS * RANKS];
byte staging[RANKS * AREAS * RANKS];
byte inputs[RANKS];
byte outputs[RANKS * RANKS];
// The set of the steps whose barriers each rank has entered. Only the assertion reads it.
short entered[RANKS];

inline await(phase) {
  if
  :: HAS_ARRIVED ->
    peer_is_in_step = (entered[PEER] & (1 << STEP(phase))) != 0;
    assert(peer_is_in_step)
#ifdef GIVES_UP
  :: else -> complete = false
#endif
  fi
}

inline arrive(phase) {
  atomic { round++; entered[me] = entered[me] | (1 << STEP(phase)) }
  FOR_EACH_PEER(arrivals[PEER * RANKS + me] = ANNOUNCED)
}

inline wait(phase) {
  FOR_EACH_PEER(WHEN(complete, await(phase)));
#ifndef forgets_giving_up
  round = (complete -> round : round | GIVEN_UP);
#endif
#ifndef keeps_its_arrival
  FOR_EACH_PEER(WHEN(!complete, arrivals[PEER * RANKS + me] = 0))
#endif
}

inline pass(phase) {
  arrive(phase);
  wait(phase)
}

inline check(place, phase) { data_is_right = data_is_right && place == STEP(phase) }

// As in rounds.pml, a series of writes or of reads may be a single step.
inline send(phase) { atomic { WHEN(MAY_SEND, FOR_EACH_PEER(STAGED(PEER, round + 1, me) = STEP(phase))) } }

inline receive(phase, sent_in) { atomic { WHEN(complete, FOR_EACH_PEER(check(STAGED(me, sent_in, PEER), phase))) } }

inline exchange_staged() {
  send(0);
  pass(0);
  if
  :: plan[call] == two_phases ->
    send(1);
    arrive(1);
    receive(0, round - 1);
    wait(1);
    receive(1, round)
  :: else -> receive(0, round)
  fi
}

// The program's own kernels write the input before the call. After it they read the output and reuse the input.
inline exchange_zero_copy() {
  inputs[me] = STEP(0);
#ifndef no_first_barrier
  pass(0);
#endif
  if
  :: complete ->
    atomic { FOR_EACH_PEER(check(inputs[PEER], 0)) }
    atomic { FOR_EACH_PEER(outputs[PEER * RANKS + me] = STEP(1)) }
#ifndef no_second_barrier
    pass(1)
#endif
  :: else
  fi;
  atomic { FOR_EACH_PEER(check(outputs[me * RANKS + PEER], 1)) }
  inputs[me] = 0
}

proctype rank(byte me) {
  byte call, round, turn;
  bool complete, data_is_right, peer_is_in_step = true;
  for (call : 0 .. CALLS - 1) {
    complete = true;
    data_is_right = true;
    if
    :: plan[call] == zero_copy -> exchange_zero_copy()
    :: else -> exchange_staged()
    fi;
    // A call that has given up fills its output with NaN.
    assert(data_is_right || !complete)
  }
}

init {
  byte i;
  atomic {
    for (i : 0 .. CALLS - 1) {
      if
      :: plan[i] = one_phase
      :: plan[i] = two_phases
      :: plan[i] = zero_copy
      fi
    }
    for (i : 0 .. RANKS - 1) { run rank(i) }
  }
}
