// A Spin model of one queue of src/device/direct/messages.hpp, between a sending block and a receiving one. With STAGED
// a counter says which slots are filled, and with LL each word carries a flag.
//
// The queue has two slots of two words, and each of the messages is one or two words long. Flags wrap at 8 in place of
// 2^32, and slots are filled to their end every 4 messages in place of every 2^30. Memory is sequentially consistent,
// and waits that give up are left out.
//
// Each macro in lower case that an #ifdef tests is a mutation, which `run` lists.

#define SLOTS 2
#define WORDS 2
#define MESSAGES 9
#define FLAG ((1 + step) % 8)
#define AT ((step % SLOTS) * WORDS + word)

#if defined(LL) && !defined(no_refresh)
#define SENT_WORDS ((FLAG + SLOTS) % 4 < SLOTS -> WORDS : length[step])
#else
#define SENT_WORDS length[step]
#endif

byte length[MESSAGES];
byte data[SLOTS * WORDS];
byte flags[SLOTS * WORDS];
byte filled, freed;

proctype sender() {
  byte step, word;
  for (step : 0 .. MESSAGES - 1) {
#ifndef no_wait_for_room
    step < freed + SLOTS;
#endif
#ifdef flag_before_data
    filled = step + 1;
#endif
    for (word : 0 .. SENT_WORDS - 1) {
      atomic { data[AT] = step + 1; flags[AT] = FLAG }
    }
    filled = step + 1
  }
}

proctype receiver() {
  byte step, word;
  bool data_is_right;
  for (step : 0 .. MESSAGES - 1) {
#ifdef STAGED
    step < filled;
#endif
#ifdef frees_before_reading
    freed = step + 1;
#endif
    for (word : 0 .. length[step] - 1) {
      atomic {
#ifdef LL
        flags[AT] == FLAG;
#endif
        data_is_right = data[AT] == step + 1;
        assert(data_is_right)
      }
    }
    freed = step + 1
  }
}

init {
  byte i;
  atomic {
    for (i : 0 .. MESSAGES - 1) {
      if
      :: length[i] = 1
      :: length[i] = WORDS
      fi
    }
    run sender();
    run receiver()
  }
}
